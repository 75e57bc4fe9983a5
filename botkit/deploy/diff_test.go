//go:build linux || darwin

package deploy_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/internal/deployment"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// answer is a pipe on which the caller says nothing.
type answer struct {
	transport.Stream
	text bytes.Buffer
}

func (a *answer) Write(data []byte) (int, error) { return a.text.Write(data) }
func (*answer) Read([]byte) (int, error)         { return 0, io.EOF }
func (*answer) CloseWrite() error                { return nil }

func (r *rig) diff(name string, mayRead bool) (diff deployment.Diff, byPath map[string]deployment.Difference, whole string) {
	var pipe answer
	r.host.Services[deployment.DiffService](r.t.Context(), &pipe, &wire.Pipe{Params: []byte(name), By: "alice", MayRead: mayRead})
	tf.Check(r.t, json.Unmarshal(pipe.text.Bytes(), &diff))
	byPath = map[string]deployment.Difference{}
	for _, d := range diff.Files {
		byPath[d.Path] = d
	}
	return diff, byPath, pipe.text.String()
}

func TestADiffShowsLinesOnlyWhereTheyCouldHaveBeenRead(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.setPolicy(fmt.Sprintf("  read: [%q, %q]", r.path("opt/app"), r.path("etc/key")))
	o := r.order(tree{"opt/app/text": "a\nb\n", "opt/app/binary": "\x00", "opt/app/mode": "m", "opt/app/same": "s", "etc/closed": "c", "etc/key": "hunter1"})
	o.OnlyReport = true
	for i := range o.Files {
		o.Files[i].Secret = o.Files[i].Path == "/etc/key"
	}
	r.deploy(o, deployment.Current)
	r.edit("opt/app/text", "a\nedited\n")
	r.edit("opt/app/binary", "hunter2")
	r.edit("etc/closed", "hunter3")
	r.edit("etc/key", "hunter4")
	tf.Check(t, os.Chmod(r.path("opt/app/mode"), 0o600))

	diff, files, whole := r.diff("app", true)
	if diff.Same != 1 || len(files) != 5 || strings.Contains(whole, "hunter") || files["/etc/closed"].Detail != "" {
		t.Fatalf("the diff is %s", whole)
	}
	wantText(t, files["/opt/app/text"].Text, " a\n-edited\n+b\n")
	wantText(t, files["/opt/app/mode"].Detail, "its mode is 0600, not 0644")
	wantText(t, files["/opt/app/binary"].Withheld, "not text")
	wantText(t, files["/etc/closed"].Withheld, "allow.read")
	wantText(t, files["/etc/key"].Withheld, "vars")

	_, files, whole = r.diff("app", false)
	if len(files) != 5 || strings.Contains(whole, "edited") || strings.Contains(whole, "detail") {
		t.Fatalf("for a caller who may not read, the diff is %s", whole)
	}

	// An order that waits is what is wanted. The real file still has its secret, though that order's has none.
	r.setPolicy(fmt.Sprintf("  read: [%q]\nupgrades: {hold: true}", r.root))
	next := r.order(tree{"opt/app/new/text": "new\n", "etc/key": "none"})
	r.give(next)
	r.awaitState(next, deployment.Pending)
	diff, files, whole = r.diff("app", true)
	if diff.Revision != next.Revision || strings.Contains(whole, "hunter") {
		t.Fatalf("the diff with an order that waits is %s", whole)
	}
	wantText(t, files["/opt/app/new/text"].Text, "+new\n")
	wantText(t, files["/opt/app/same"].Detail, "to be removed")

	diff, _, _ = r.diff("other", true)
	wantText(t, diff.Error, `has not been given the deployment "other"`)
}
