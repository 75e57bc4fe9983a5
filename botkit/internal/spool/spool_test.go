package spool

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/wire"
)

type fataler interface {
	Helper()
	Fatal(...any)
}

func check(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open opens the one lane of a spool whose segments are as small as they come.
func open(t fataler, dir string) (*Spool, *Lane) {
	t.Helper()
	s := New(dir, func() int64 { return 256 << 10 })
	l, err := s.Lane(Name{"app", "logs"})
	check(t, err)
	return s, l
}

// add appends the batch numbered n, which has one record and says its number as its position.
func add(t fataler, l *Lane, n, size int) {
	t.Helper()
	check(t, l.Append(context.Background(), &wire.Batch{Count: 1, Records: fmt.Appendf(nil, "%*d", size, n)}, []byte(strconv.Itoa(n))))
}

func batchOf(t fataler, p Parcel) *wire.Batch {
	t.Helper()
	for frame, err := range wire.UploadKinds.Split(p.Frame) {
		check(t, err)
		return frame.(*wire.Batch)
	}
	return nil
}

// drain delivers everything, and returns the batches' numbers and the gaps.
func drain(t fataler, l *Lane) (numbers []int, gaps []string) {
	t.Helper()
	for {
		parcels, err := l.Next(5, 1<<20)
		check(t, err)
		if len(parcels) == 0 {
			return numbers, gaps
		}
		for _, p := range parcels {
			b := batchOf(t, p)
			gaps = append(gaps, b.Gaps...)
			if b.Count > 0 {
				n, err := strconv.Atoi(strings.TrimSpace(string(b.Records)))
				check(t, err)
				numbers = append(numbers, n)
			}
		}
		check(t, l.Delivered(parcels[len(parcels)-1]))
	}
}

func segments(t fataler, l *Lane) []string {
	paths, err := filepath.Glob(filepath.Join(l.dir, "*.seg"))
	check(t, err)
	return paths
}

func upTo(n int) (numbers []int) {
	for i := range n {
		numbers = append(numbers, i)
	}
	return numbers
}

func TestBatchesLeaveInOrderAndThePositionSurvivesWhateverIsReopened(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	property.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		check(t, err)
		s, l := open(t, dir)
		defer func() { s.Close() }()
		var waiting []int
		next, position := 0, ""
		for range rapid.IntRange(1, 25).Draw(t, "steps") {
			switch rapid.IntRange(0, 5).Draw(t, "step") {
			case 0:
				s.Close()
				s, l = open(t, dir)
			case 1:
				position = fmt.Sprint("moved ", next)
				check(t, l.Append(context.Background(), nil, []byte(position)))
			case 2:
				parcels, err := l.Next(rapid.IntRange(1, 4).Draw(t, "count"), 1<<20)
				check(t, err)
				if len(parcels) > 0 {
					check(t, l.Delivered(parcels[len(parcels)-1]))
				}
				waiting = waiting[len(parcels):]
			default:
				add(t, l, next, rapid.IntRange(1, 6000).Draw(t, "size"))
				waiting, position, next = append(waiting, next), strconv.Itoa(next), next+1
			}
			if state := l.State(); string(l.Position()) != position || state.Records != uint64(len(waiting)) || state.Damage != "" {
				t.Fatalf("position %q and %+v, want %q and %d records", l.Position(), state, position, len(waiting))
			}
		}
		if got, gaps := drain(t, l); !slices.Equal(got, waiting) || len(gaps) > 0 {
			t.Fatalf("delivered %v with gaps %v, want %v", got, gaps, waiting)
		}
		if len(segments(t, l)) > 1 || s.waiting.Load() != 0 {
			t.Fatalf("a delivered lane keeps %v, and counts %d bytes", segments(t, l), s.waiting.Load())
		}
	})
}

func TestASpoolCutShortAnywhereKeepsWholeBatchesWithTheirPosition(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	property.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		check(t, err)
		s, l := open(t, dir)
		for n := range 6 {
			add(t, l, n, 1400)
		}
		s.Close()
		last := segments(t, l)[1]
		data, err := os.ReadFile(last)
		check(t, err)
		keep := rapid.IntRange(0, len(data)-1).Draw(t, "keep")
		// Some file systems keep a file's length, and lose what was in it.
		check(t, os.WriteFile(last, append(data[:keep:keep], make([]byte, rapid.IntRange(0, 1).Draw(t, "zeros")*4096)...), 0o600))

		s, l = open(t, dir)
		defer s.Close()
		whole, _ := strconv.Atoi(string(l.Position()))
		if atEdge := keep < 10 || int64(keep) == l.end-l.bases[len(l.bases)-1]; l.State().Damage == "" && !atEdge {
			t.Fatal("the damage is not mentioned")
		}
		for n := whole + 1; n < 8; n++ { // as the source would
			add(t, l, n, 1400)
		}
		if got, _ := drain(t, l); whole < 2 || !slices.Equal(got, upTo(8)) {
			t.Fatalf("resumed after %d, and delivered %v", whole, got)
		}
	})
}

func TestSpoiledBatchesAreCountedAsAGapAndTheRestAreDelivered(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil func(path string, data []byte) error
		lost  []int
	}{
		"a body":   {func(path string, data []byte) error { data[700]++; return os.WriteFile(path, data, 0o600) }, []int{3}},
		"a length": {func(path string, data []byte) error { data[2]++; return os.WriteFile(path, data, 0o600) }, []int{3}},
		"an end":   {func(path string, _ []byte) error { return os.Truncate(path, 2000) }, []int{4, 5}},
		"a file":   {func(path string, _ []byte) error { return os.Remove(path) }, []int{3, 4, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			s, l := open(t, dir)
			for n := range 9 {
				add(t, l, n, 1400)
			}
			s.Close()
			path := segments(t, l)[1]
			data, err := os.ReadFile(path)
			check(t, errors.Join(err, c.spoil(path, data)))
			s, l = open(t, dir)
			defer s.Close()
			got, gaps := drain(t, l)
			want := slices.DeleteFunc(upTo(9), func(n int) bool { return slices.Contains(c.lost, n) })
			if !slices.Equal(got, want) || len(gaps) != 1 || !strings.HasPrefix(gaps[0], fmt.Sprint(len(c.lost), " records were lost")) {
				t.Fatalf("delivered %v with gaps %q, want %v", got, gaps, want)
			}
			if string(l.Position()) != "8" {
				t.Fatalf("the position is %q", l.Position())
			}
		})
	}
}

func TestALostCursorSendsBatchesAgainUnderTheirOwnNumbers(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, l := open(t, dir)
	add(t, l, 0, 10)
	first, err := l.Next(1, 1)
	check(t, errors.Join(err, l.Delivered(first[0])))
	s.Close()
	check(t, os.Truncate(filepath.Join(l.dir, cursorFile), 3))
	check(t, os.Remove(filepath.Join(l.dir, marksFile)))

	s, l = open(t, dir)
	defer s.Close()
	add(t, l, 1, 10)
	again, err := l.Next(5, 1<<20)
	check(t, err)
	if len(again) != 1 || !slices.Equal(again[0].Frame, first[0].Frame) {
		t.Fatalf("got %d parcels, want only the first again, since the second has another numbering", len(again))
	}
	check(t, l.Delivered(again[0]))
	second, err := l.Next(5, 1<<20)
	check(t, err)
	if batchOf(t, second[0]).Store == batchOf(t, first[0]).Store {
		t.Fatal("a spool that was opened again goes on with the old numbering")
	}
}

func TestAFullSpoolHoldsTheWriterAndNotTheOtherLanes(t *testing.T) {
	t.Parallel()
	s, l := open(t, t.TempDir())
	defer s.Close()
	add(t, l, 0, 300<<10)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := l.Append(ended, &wire.Batch{Count: 1}, []byte("x")); !errors.Is(err, context.Canceled) || !l.State().Full || string(l.Position()) != "0" {
		t.Fatalf("a full lane answered %v, and is %+v", err, l.State())
	}
	other, err := s.Lane(Name{"other", "logs"})
	check(t, err)
	add(t, other, 0, 10)

	written := make(chan error)
	go func() { written <- l.Append(t.Context(), nil, []byte("1")) }()
	drain(t, l)
	check(t, <-written)
	if string(l.Position()) != "1" {
		t.Fatalf("the position is %q", l.Position())
	}
	drain(t, l)
	if l.State().Full {
		t.Fatal("an empty lane is full")
	}
}

func TestASpoolFromALaterVersionIsLeftAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, _ := open(t, dir)
	s.Close()
	check(t, os.WriteFile(filepath.Join(dir, Folder, stampFile), []byte(`{"format": 2}`), 0o600))
	if _, err := New(dir, s.limit).Lane(Name{"app", "logs"}); err == nil || !strings.Contains(err.Error(), "has format 2") {
		t.Fatalf("got %v", err)
	}
}

func FuzzAnySegmentOpensAndDrains(f *testing.F) {
	whole := seal(&entry{Before: 3, Count: 1, Position: []byte("p"), Frame: []byte("frame")})
	f.Add(slices.Concat(whole, []byte("junk"), whole))
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		s, l := open(t, dir)
		s.Close()
		check(t, os.WriteFile(l.path(0), data, 0o600))
		s, l = open(t, dir)
		defer s.Close()
		for range len(data) + 2 {
			parcels, err := l.Next(1, 1)
			check(t, err)
			if len(parcels) == 0 {
				return
			}
			check(t, l.Delivered(parcels[0]))
		}
		t.Fatal("it never ends")
	})
}

func TestALaneGoesOnAfterFourGiBHavePassedThroughIt(t *testing.T) {
	dir := t.TempDir()
	s, l := open(t, dir)
	add(t, l, 0, 100)
	s.Close()

	// A segment is named for the number of bytes that came before it.
	const base = 1<<32 - 5000
	check(t, os.Rename(l.path(0), l.path(base)))
	check(t, os.Remove(filepath.Join(l.dir, cursorFile)))
	s, l = open(t, dir)
	for n := 1; n < 100; n++ {
		add(t, l, n, 1000)
	}
	s.Close()

	s, l = open(t, dir)
	defer s.Close()
	numbers, gaps := drain(t, l)
	if !slices.Equal(numbers, upTo(100)) || len(gaps) > 0 || l.end < 1<<32 {
		t.Fatalf("the lane ends at %d, and delivered %v with the gaps %q", l.end, numbers, gaps)
	}
}
