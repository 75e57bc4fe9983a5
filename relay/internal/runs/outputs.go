package runs

import (
	"context"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// largeResult is the size above which a result is kept in its sender's share, and the journal has only its summary.
	largeResult = 4 << 10
	// maxShares is how many senders' large results are kept apart. One more takes over the smallest share.
	maxShares = 8
	// alwaysKept is the size up to which a result is kept however full the disk is.
	alwaysKept = 512

	outputLetGo = "its output was let go, to make room on the relay's disk"
)

// place is an entry of the journal, which is log 0, or of a share.
type place struct {
	Log int
	Seq uint64
}

func (p *place) Fields(c *wire.Codec) {
	wire.Int(c, &p.Log)
	c.Uint(&p.Seq)
	if p.Log < 0 || p.Log > maxShares {
		c.Fail()
	}
}

// outputLogs returns the journal and the shares that are in use, by their numbers.
func (s *Service) outputLogs() (logs []*sizedLog) {
	for i := range s.logs {
		log := s.logs[i].Load()
		if log == nil {
			break
		}
		logs = append(logs, log)
	}
	return logs
}

// openShares opens the shares up to a number.
func (s *Service) openShares(ctx context.Context, through int) error {
	for number := len(s.owners) + 1; number <= through; number++ {
		log, err := s.openSized(ctx, shareLog(number))
		if err != nil {
			return err
		}
		s.logs[number].Store(log)
		s.owners = append(s.owners, "")
	}
	return nil
}

// shareOf returns the number of a sender's share, and gives it one if need be.
func (s *Service) shareOf(ctx context.Context, sender string) (int, error) {
	if at := slices.Index(s.owners, sender); at >= 0 {
		return at + 1, nil
	}
	logs := s.outputLogs()
	smallest := 0
	for number := 1; number < len(logs); number++ {
		if smallest == 0 || logs[number].bytes < logs[smallest].bytes {
			smallest = number
		}
	}
	if smallest == 0 || logs[smallest].bytes > 0 && len(s.owners) < maxShares {
		smallest = len(s.owners) + 1
		if err := s.openShares(ctx, smallest); err != nil {
			return 0, err
		}
	}
	s.owners[smallest-1] = sender
	return smallest, nil
}

// storeOutputs comes before a group of entries is put in the journal. It puts the large
// results in their shares, and marks the results for which there is no room.
func (s *Service) storeOutputs(ctx context.Context, entries []entry) error {
	var size int64
	for i := range entries {
		size += int64(entries[i].size)
	}
	s.unchecked += size
	if s.unchecked >= leastTrim {
		s.unchecked = 0
		room := s.makeRoom(ctx, size)
		s.outputsFit = room.has(size + room.reserve()/2)
	}

	var large [maxShares + 1][]*entry
	for i := range entries {
		e := &entries[i]
		f, isResult := e.frame.(*resultEntry)
		if !isResult || f.Result.Size() <= alwaysKept {
			continue
		}
		e.summarised = !s.outputsFit || f.Result.Size() > largeResult
		if !e.summarised || !s.outputsFit {
			continue
		}
		number, err := s.shareOf(ctx, e.run.By)
		if err != nil {
			return err
		}
		large[number] = append(large[number], e)
	}
	for number, results := range large {
		if err := s.appendToShare(number, results); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) appendToShare(number int, results []*entry) error {
	if len(results) == 0 {
		return nil
	}
	var data []byte
	for _, e := range results {
		data = wire.Append(data, e.frame)
	}
	seq, err := s.logs[number].Load().Append(data)
	for _, e := range results {
		e.output = place{number, seq}
	}
	return err
}

// summaryOf returns what is known of a result once its output has gone.
func summaryOf(e *resultEntry) *resultEntry {
	result := *e.Result
	result.Output = nil
	truncate(&result.Stdout, &result.StdoutCut, 0)
	truncate(&result.Stderr, &result.StderrCut, 0)
	result.Error = strings.TrimPrefix(fleet.Clip(result.Error, alwaysKept)+"; "+outputLetGo, "; ")
	return &resultEntry{Index: e.Index, Store: e.Store, Result: &result}
}
