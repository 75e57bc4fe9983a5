package journald

import (
	"bytes"
	"context"
	"time"
)

const (
	// longPause is how long the sink may take over a batch before the journal is checked.
	longPause = time.Second
	// A source whose entries are older than lagging checks the journal every checkEvery.
	lagging    = time.Minute
	checkEvery = 10 * time.Second
)

// vacuum notices entries that the journal removed before they were read, which journalctl passes over in silence.
// The oldest go first, so none is missing after an entry that is still there.
type vacuum struct {
	// probe runs journalctl, and writes its output.
	probe func(ctx context.Context, args []string, out *bytes.Buffer) error
	// trusted is the cursor that the source had when it was last known to have missed nothing.
	trusted           string
	checked, returned time.Time
	// overtook says that a gap is yet to be told.
	overtook bool
}

// check looks for the entry at a cursor, whatever the collector's filter. The source is at now.
func (v *vacuum) check(ctx context.Context, cursor, now string) error {
	if cursor != "" {
		var first bytes.Buffer
		if err := v.probe(ctx, []string{"--output=json", "--output-fields=PRIORITY", "--merge", "--lines=1", "--cursor=" + cursor}, &first); err != nil {
			return err
		}
		v.overtook = v.overtook || parse(first.Bytes()).cursor != cursor
	}
	v.trusted, v.checked = now, time.Now()
	return nil
}

// watch checks the journal if the source, which is at an entry that was written at the given time, has been held up or is behind.
func (v *vacuum) watch(ctx context.Context, cursor string, written time.Time) error {
	switch {
	case time.Since(v.returned) > longPause:
		return v.check(ctx, cursor, cursor)
	case time.Since(written) < lagging:
		v.trusted = cursor
	case cursor != v.trusted && time.Since(v.checked) > checkEvery:
		return v.check(ctx, v.trusted, cursor)
	}
	return nil
}
