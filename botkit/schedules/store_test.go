package schedules

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/edgectl/edgectl/botkit/host"
)

func TestARestartClearsTheWarningOfADamagedStoreWithNoSchedule(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, StoreFile), []byte("noise"), 0o600); err != nil {
		t.Fatal(err)
	}
	for start, want := range []int{1, 0} {
		h := &host.Host{Dir: dir, Log: slog.New(slog.DiscardHandler)}
		s, err := openStore(h)
		if err == nil {
			err = s.save()
		}
		if err != nil || len(h.Warnings()) != want {
			t.Errorf("start %d gives %v, and the warnings %q", start, err, h.Warnings())
		}
	}
}
