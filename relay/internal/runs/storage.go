package runs

import (
	"context"
	"iter"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// The logs that hold the runs. Only the index, and the journal since the last checkpoint, are read at a start.
const (
	// journalLog has each step of each run, with its arguments and its small outputs.
	journalLog = "runs"
	// pagesLog has the finished runs, without arguments or outputs.
	pagesLog = "runs-history"
	// indexLog has the checkpoints, each with the ids of the runs that it put in pages.
	indexLog = "runs-index"
)

// shareLog names the log of one share of the large outputs.
func shareLog(number int) string { return "runs-output-" + strconv.Itoa(number) }

// entryLog is *store.Log outside tests.
type entryLog interface {
	Append(data []byte) (seq uint64, err error)
	Get(ctx context.Context, seq uint64) (store.Entry, error)
	From(ctx context.Context, seq uint64) iter.Seq2[store.Entry, error]
	Bounds(ctx context.Context) (first, last uint64, err error)
	Size(ctx context.Context) (int64, error)
	Trim(ctx context.Context, seq uint64) error
}

// storage is what the service asks of the store. Tests on fake time cannot use a real one.
type storage interface {
	openLog(ctx context.Context, name string) (entryLog, error)
	senderIsAdmitted(r *spec) bool
	KeepSpare()
	Failed() context.Context
	Room() store.Room
	Expired(written time.Time, keep time.Duration) bool
	ClockDoubt() time.Duration
	OnHold() bool
	Resumed() <-chan struct{}
}

type realStorage struct {
	*store.Store
	members *registry.Registry
}

func (s realStorage) openLog(ctx context.Context, name string) (entryLog, error) {
	return s.Log(ctx, name, store.Retention{})
}

// sizedLog is a log that keeps count of its bytes. Only the writer appends, trims and reads the count.
type sizedLog struct {
	entryLog
	bytes int64
}

func (s *Service) openSized(ctx context.Context, name string) (*sizedLog, error) {
	log, err := s.storage.openLog(ctx, name)
	if err != nil {
		return nil, err
	}
	size, err := log.Size(ctx)
	return &sizedLog{log, size}, err
}

func (l *sizedLog) Append(data []byte) (uint64, error) {
	const recordHeader = 100
	l.bytes += int64(len(data)) + recordHeader
	return l.entryLog.Append(data)
}

func (l *sizedLog) Trim(ctx context.Context, seq uint64) error {
	if err := l.entryLog.Trim(ctx, seq); err != nil {
		return err
	}
	size, err := l.Size(ctx)
	if err == nil {
		l.bytes = size
	}
	return err
}
