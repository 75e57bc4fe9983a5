package store_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/relay/internal/store"
)

func TestAWriteThatTheDiskRefusesFailsTheStoreWithTheCause(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, err := store.Open(dir, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	log, err := s.Log(t.Context(), "notes", store.Retention{})
	if err != nil {
		t.Fatal(err)
	}
	// A folder is in the way of the log's second file, which stops root too.
	if err := os.Mkdir(filepath.Join(dir, "jetstream", "$G", "streams", "edgectl_notes", "msgs", "2.blk"), 0o700); err != nil {
		t.Fatal(err)
	}
	for written := 0; err == nil && written < 64; written++ {
		_, err = log.Append(make([]byte, 1<<20))
	}
	for _, got := range []error{err, context.Cause(s.Failed())} {
		if got == nil || !strings.Contains(got.Error(), "notes") || !strings.Contains(got.Error(), "2.blk") {
			t.Errorf("%v does not name the log and the file", got)
		}
	}
}
