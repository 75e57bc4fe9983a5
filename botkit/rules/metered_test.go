package rules_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/edgectl/edgectl/botkit/internal/spool"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestGatheredRecordsOfSeveralFilesFireNothingAgainAfterACrash(t *testing.T) {
	w := open(t)
	dir := filepath.Dir(w.path)
	first, second := w.path, tf.Write(t, filepath.Join(dir, "other.log"), `{"p":"x","bpm":60}`+"\n")
	w.read(`{"p":"y","bpm":60}`)
	w.path = filepath.Join(dir, "*.log")
	w.rule(alarm + `when: "bpm > 100"`)
	w.AwaitRecords("vitals", 2)
	w.StopRelay()
	w.bot.Stop()
	w.bot.SetPolicy(fmt.Sprintf("allow: {read: [%q]}\nnetwork: {metered: true}", dir))
	w.bot.Launch()
	episode := func(path, bed string, rings ...string) {
		w.path = path
		w.read(`{"p":"`+bed+`","bpm":120}`, `{"p":"`+bed+`","bpm":70}`)
		w.rang(rings...)
	}
	episode(first, "a", "a")
	episode(second, "b", "a", "b") // the batch before this one, which cannot wait, is now stored

	// The copy is what a crash would leave of the spool, since the episodes after it are gathered.
	lane, kept := filepath.Join(w.bot.Dir, spool.Folder, "in@vitals"), filepath.Join(t.TempDir(), "lane")
	tf.Check(t, os.CopyFS(kept, os.DirFS(lane)))
	episode(first, "c", "a", "b", "c")
	episode(second, "d", "a", "b", "c", "d")
	episode(first, "e", "a", "b", "c", "d", "e")
	w.bot.Stop()
	tf.Check(t, os.RemoveAll(lane))
	tf.Check(t, os.CopyFS(lane, os.DirFS(kept)))

	w.bot.Launch()
	episode(second, "z", "a", "b", "c", "d", "e", "z")
	w.bot.Stop()
	w.bot.SetPolicy(fmt.Sprintf("allow: {read: [%q]}", dir))
	w.StartRelay()
	w.bot.Launch()
	if got := w.field("alerts", 6, "key"); got != "a b c d e z" {
		t.Errorf("the alerts are for %s", got)
	}
	if got := len(w.AwaitRecords("vitals", 14)); got != 14 {
		t.Errorf("the stream has %d records", got)
	}
}
