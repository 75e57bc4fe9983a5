package lake

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/parquet"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// fileName matches the files that a relay wrote. Any others are left alone. Each has the records
// of one epoch, so that those of another fleet, or from before a restore, are not taken for the stream's.
var fileName = regexp.MustCompile(`^[^/]+/date=(\d{4}-\d\d-\d\d)/([a-z2-7]{8})-(\d{20})\.parquet$`)

// position is where a file stands among a stream's, which its name says.
type position struct {
	day   day
	epoch string
	// first is the _seq of the record that it began with.
	first int64
}

func parseName(name string) (at position, ok bool) {
	parts := fileName.FindStringSubmatch(name)
	if parts == nil {
		return at, false
	}
	date, badDate := time.Parse(time.DateOnly, parts[1])
	first, badNumber := strconv.ParseInt(parts[3], 10, 64)
	return position{dayOf(date), parts[2], first}, badDate == nil && badNumber == nil
}

// hasParquet reports whether a relay wrote any of the files.
func hasParquet(listed []objects.Info) bool {
	return slices.ContainsFunc(listed, func(info objects.Info) bool { return fileName.MatchString(info.Name) })
}

func (sl *streamLake) nameOf(at position) string {
	return fmt.Sprintf("%s/%s-%020d.parquet", sl.folder(at.day), at.epoch, at.first)
}

// day counts from 1970, in UTC.
type day int64

const microsPerDay = 24 * 60 * 60 * 1e6

func dayOf(t time.Time) day {
	micros := t.UnixMicro()
	if micros < 0 {
		micros -= microsPerDay - 1
	}
	return day(micros / microsPerDay)
}

func (d day) times() span { return span{int64(d) * microsPerDay, int64(d+1)*microsPerDay - 1} }

func (sl *streamLake) folder(d day) string {
	return sl.name + "/date=" + timeAt(d.times().least).Format(time.DateOnly)
}

func timeAt(micros int64) time.Time { return time.UnixMicro(micros).UTC() }

// span is a range of times in microseconds, or of _seq, with both of its ends.
type span struct{ least, greatest int64 }

var everything, nothing = span{math.MinInt64, math.MaxInt64}, span{math.MaxInt64, math.MinInt64}

func (s span) holds(n int64) bool { return s.least <= n && n <= s.greatest }
func (s span) meets(o span) bool  { return max(s.least, o.least) <= min(s.greatest, o.greatest) }
func (s span) with(o span) span   { return span{min(s.least, o.least), max(s.greatest, o.greatest)} }

func (s span) within(o span) span { return span{max(s.least, o.least), min(s.greatest, o.greatest)} }

func (s span) MarshalJSON() ([]byte, error) { return json.Marshal([2]int64{s.least, s.greatest}) }

func (s *span) UnmarshalJSON(data []byte) error {
	var ends [2]int64
	err := json.Unmarshal(data, &ends)
	s.least, s.greatest = ends[0], ends[1]
	return err
}

func bounds(f *parquet.File, group int, column string) span {
	least, greatest := f.Bounds(group, column)
	return span{least, greatest}
}

// contents describes the rows of a file.
type contents struct {
	Rows  int64 `json:"rows"`
	Times span  `json:"times"`
	Seqs  span  `json:"seqs"`
}

var noContents = contents{Times: nothing, Seqs: nothing}

func (c contents) with(o contents) contents {
	return contents{c.Rows + o.Rows, c.Times.with(o.Times), c.Seqs.with(o.Seqs)}
}

func contentsOfFile(f *parquet.File) contents {
	c := noContents
	for group := range f.Groups {
		c = c.with(contentsOfStoredGroup(f, group))
	}
	return c
}

func contentsOfStoredGroup(f *parquet.File, group int) contents {
	return contents{f.Groups[group].Rows, bounds(f, group, fleet.FieldTime), bounds(f, group, fleet.FieldSeq)}
}

// contentsOfGroup is for a batch that has rows, in the order of _seq.
func contentsOfGroup(b *table.Batch) contents {
	times, seqs := b.Vectors[timeColumn].Numbers, b.Vectors[seqColumn].Numbers
	return contents{int64(b.Rows), span{slices.Min(times), slices.Max(times)}, span{seqs[0], seqs[len(seqs)-1]}}
}

func contentsOfRecord(record *fleet.Record) contents {
	at, seq := record.Time.UnixMicro(), int64(record.Seq)
	return contents{1, span{at, at}, span{seq, seq}}
}

// divide returns the _seq that in a file of some epoch mean the stream's own records, and those that mean any others.
func (sl *streamLake) divide(epoch string) (own, others span) {
	for _, e := range sl.reader.Epochs() {
		if e.Name == epoch && e.Through == math.MaxInt64 {
			return everything, nothing
		} else if e.Name == epoch {
			return span{0, int64(e.Through)}, span{int64(e.Through) + 1, math.MaxInt64}
		}
	}
	return nothing, everything
}

// sortByArrival puts files in order of their days, and within a day as their rows arrived. The names of epochs have no order.
func (sl *streamLake) sortByArrival(files []*file) {
	begins := map[string]contents{}
	for _, f := range files {
		begins[f.epoch] = cmp.Or(begins[f.epoch], noContents).with(f.contents)
	}
	ranks := map[string]int{}
	for name, c := range begins {
		ranks[name] = rankOf(sl.reader.Epochs(), name, c.Seqs.least)
	}
	slices.SortFunc(files, func(a, b *file) int {
		if a.day != b.day || a.epoch == b.epoch {
			return cmp.Or(cmp.Compare(a.day, b.day), cmp.Compare(a.first, b.first))
		}
		return cmp.Or(cmp.Compare(ranks[a.epoch], ranks[b.epoch]),
			cmp.Compare(begins[a.epoch].Times.least, begins[b.epoch].Times.least), cmp.Compare(a.epoch, b.epoch))
	})
}

// rankOf orders an epoch among a stream's own. One that the stream does not know is another fleet's, or a restore undid it.
// It came before the first that began at its lowest number or above, and in any case before the present one.
func rankOf(own streams.Epochs, name string, lowest int64) int {
	if i := slices.IndexFunc(own, func(e streams.Epoch) bool { return e.Name == name }); i >= 0 {
		return 2*i + 1
	}
	if i := slices.IndexFunc(own, func(e streams.Epoch) bool { return int64(e.After)+1 >= lowest }); i >= 0 {
		return 2 * i
	}
	return 2 * (len(own) - 1)
}
