package deploy_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/edgectl/edgectl/botkit/deploy"
	"github.com/edgectl/edgectl/internal/deployment"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestAFullDiskIsRefusedAndLeftAsItWas(t *testing.T) {
	t.Parallel()
	testnet.NeedRoot(t)
	manySmall := tree{}
	for i := range 200 {
		manySmall["opt/app/"+strings.Repeat("n", i+1)] = "each takes a whole block"
	}
	for name, c := range map[string]struct {
		small string
		files tree
	}{
		"the files' disk":        {"machine/opt", with(second, "opt/app/run", strings.Repeat("x", 1<<20))},
		"the bot's disk":         {"bot/" + deploy.Folder, with(second, "opt/app/run", strings.Repeat("x", 1<<20))},
		"a disk that fills late": {"machine/opt", manySmall},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			base := t.TempDir()
			tf.Check(t, os.Mkdir(filepath.Join(base, filepath.Dir(c.small)), 0o755))
			testnet.SmallDisk(t, filepath.Join(base, c.small), "512k")
			r := newRigIn(t, base)
			r.start()
			r.deploy(r.order(first), deployment.Current)
			wantText(t, r.deploy(r.order(c.files), deployment.Refused).Error, "no space left")
			r.wantRunning(first)
			r.deploy(r.order(second), deployment.Current)
		})
	}
}

func TestARevisionThatFillsTheDiskIsStillRolledBack(t *testing.T) {
	t.Parallel()
	testnet.NeedRoot(t)
	base := filepath.Join(t.TempDir(), "disk")
	testnet.SmallDisk(t, base, "4m")
	r := newRigIn(t, base)
	r.onRestart = func() {
		if tf.Read(r.path("opt/app/run")) == broken {
			_ = os.WriteFile(filepath.Join(base, "core"), make([]byte, 5<<20), 0o600) // it takes all that there is
		}
	}
	r.start()
	r.deploy(r.order(first), deployment.Current)
	bad := r.order(with(second, "opt/app/run", broken))
	r.give(bad)
	// Whether the old files can be activated at once depends on the room that is left inside the journal.
	r.await("the old files", func(report deployment.Report) bool {
		return hasEnded(bad, report) || strings.Contains(report.Error, "the old files are back")
	})
	r.wantFiles(first)
	tf.Check(t, os.Remove(filepath.Join(base, "core")))
	r.awaitEnd(bad, deployment.RolledBack)
	r.wantRunning(first)
}

func TestFilesAndMadeFoldersGetTheirOwner(t *testing.T) {
	t.Parallel()
	testnet.NeedRoot(t)
	r := startRig(t)
	for _, c := range []struct {
		owner string
		id    uint32
	}{{"4001:4001", 4001}, {"4002:4002", 4002}} {
		o := r.order(first)
		o.Trees[0].Owner = c.owner
		r.deploy(o, deployment.Current)
		for _, name := range []string{"opt/app", "opt/app/run"} {
			var info syscall.Stat_t
			tf.Check(t, syscall.Lstat(r.path(name), &info))
			if info.Uid != c.id || info.Gid != c.id {
				t.Errorf("%s belongs to %d:%d, want %s", name, info.Uid, info.Gid, c.owner)
			}
		}
	}
}
