package localruns

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

func openIn(t *testing.T, dir string, warning *string) *Outbox {
	o, err := Open(dir, func(text string) { *warning = text })
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func TestABusyRulePushesOutOnlyItsOwnRunsAndTheLossIsCounted(t *testing.T) {
	dir, warning := t.TempDir(), ""
	o := openIn(t, dir, &warning)
	nightly := &wire.Action{ID: fleet.NewRunID(), By: "schedule:nightly", Name: "close"}
	for range 2 {
		o.Add(nightly, time.Now().Add(-time.Hour), fleet.Result{Status: fleet.OK, Stdout: "\xff"})
	}
	var adding sync.WaitGroup
	for range MaxKept + 9 {
		adding.Go(func() {
			o.Add(&wire.Action{ID: fleet.NewRunID(), By: "rule:busy"}, time.Now(), fleet.Result{Status: fleet.OK})
		})
	}
	adding.Wait()
	if err := o.Close(); err != nil || !strings.HasPrefix(warning, "10 runs") {
		t.Fatalf("got %v, and the warning %q", err, warning)
	}

	o = openIn(t, dir, &warning)
	defer o.Close()
	runs, _, err := o.next()
	if err != nil || count(o.bySender) != MaxKept || len(runs) != wire.MaxLocalRuns {
		t.Fatalf("got %d of %d runs, and %v", len(runs), count(o.bySender), err)
	}
	if first := runs[0]; first.ID != nightly.ID || first.Age < time.Hour || first.Result.Stdout != "\xff" || runs[1].By != "rule:busy" {
		t.Errorf("got %+v first", runs[:2])
	}
	o.remove(runs)
	if left := count(o.bySender); left != MaxKept-len(runs) {
		t.Errorf("%d are left", left)
	}
}

func TestADamagedOutboxIsSetAsideWithAWarning(t *testing.T) {
	dir, warning := t.TempDir(), ""
	if err := os.WriteFile(filepath.Join(dir, StoreFile), []byte(strings.Repeat("noise", 9000)), 0o600); err != nil {
		t.Fatal(err)
	}
	o := openIn(t, dir, &warning)
	defer o.Close()
	o.Add(&wire.Action{ID: fleet.NewRunID(), By: "rule:r"}, time.Now(), fleet.Result{Status: fleet.OK})
	if runs, _, err := o.next(); err != nil || len(runs) != 1 || !strings.Contains(warning, "is damaged") {
		t.Errorf("got %v and %v, and the warning %q", runs, err, warning)
	}
}

func TestARestartClearsTheWarningOfAnOutboxThatNothingIsAddedTo(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, StoreFile), []byte(strings.Repeat("noise", 9000)), 0o600); err != nil {
		t.Fatal(err)
	}
	var first, second string
	for _, warning := range []*string{&first, &second} {
		if err := openIn(t, dir, warning).Close(); err != nil {
			t.Fatal(err)
		}
	}
	if first == "" || second != "" {
		t.Errorf("the first start warns %q, and the second %q", first, second)
	}
}
