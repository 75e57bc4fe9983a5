//go:build unix

package relay_test

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestTheAuditHasTheFilesAndTheOutcomeOfEachCopy(t *testing.T) {
	t.Parallel()
	f, ctx, there, here := tf.Start(t), t.Context(), t.TempDir(), t.TempDir()
	f.AddBot(tf.BotSpec{Name: "a", Policy: fmt.Sprintf("allow: {read: [%q], write: [%[1]q]}\n", there)})
	file := func(name, content string) fleet.CopiedFile {
		tf.Write(t, filepath.Join(here, name), content)
		return fleet.CopiedFile{Name: name, Size: int64(len(content)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), Arrived: true}
	}
	prices, folder := file("prices.csv", "1,2\n"), []fleet.CopiedFile{file("site/a/large", strings.Repeat("x", 3<<20)), file("site/empty", "")}

	copies := 0
	want := func(action string, status fleet.Status, words string, files ...fleet.CopiedFile) {
		t.Helper()
		var ends []fleet.Event
		copies++
		tf.Await(t, "the end of the copy in the audit", func() bool {
			ends = slices.DeleteFunc(got(f.Audit(ctx, fleet.Filter{})), func(e fleet.Event) bool { return e.Type != fleet.EventCopyEnded })
			return len(ends) == copies
		})
		e := ends[copies-1]
		if e.Bot != "a" || e.By != "admin" || e.Action != action || e.Statuses[0] != status || !strings.Contains(e.Detail, words) || !slices.Equal(e.Files, files) {
			t.Errorf("got %+v, want %s with %q and %+v", e, status, words, files)
		}
	}
	got(f.CopyTo(ctx, client.CopyRequest{Target: "a", Local: filepath.Join(here, "prices.csv"), Remote: there + "/"}))
	want("file.write", fleet.OK, "prices.csv, 4 bytes, sha256 "+prices.SHA256, prices)
	got(f.CopyTo(ctx, client.CopyRequest{Target: "a", Local: filepath.Join(here, "site"), Remote: there}))
	want("file.write", fleet.OK, "2 files", folder...)
	got(f.CopyFrom(ctx, client.CopyRequest{Target: "a", Local: t.TempDir(), Remote: filepath.Join(there, "site")}))
	want("file.read", fleet.OK, "2 files", folder...)
	got(f.CopyFrom(ctx, client.CopyRequest{Target: "a", Local: here, Remote: filepath.Join(there, "site")}))
	want("file.read", fleet.OK, "0 files, 2 compared by digest")

	got(f.CopyTo(ctx, client.CopyRequest{Target: "a", Local: filepath.Join(here, "prices.csv"), Remote: there + "/"}))
	prices.Arrived, prices.Unchanged = false, true
	want("file.write", fleet.OK, "1 unchanged", prices)
	tf.Write(t, filepath.Join(there, "site/extra"), "")
	changed := file("site/empty", "no longer")
	request := client.CopyRequest{Target: "a", Local: filepath.Join(here, "site"), Remote: there, Delete: true, DryRun: true}
	got(f.CopyTo(ctx, request))
	want("file.write", fleet.OK, "a dry run, 1 unchanged, 1 to remove, asked for --delete")
	request.DryRun = false
	got(f.CopyTo(ctx, request))
	want("file.write", fleet.OK, "1 unchanged, 1 removed, asked for --delete", fleet.CopiedFile{Name: "site/extra", Removed: true}, changed)

	got(f.CopyFrom(ctx, client.CopyRequest{Target: "a", Local: t.TempDir(), Remote: here}))
	want("file.read", fleet.Refused, "does not allow")
}
