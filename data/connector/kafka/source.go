package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/internal/await"
)

// position has each topic by name.
type position map[string]*topic

type topic struct {
	// ID tells a topic from an earlier one of the same name. Old brokers give zeros.
	ID string `json:"id"`
	// Next is the offset to read next in each partition.
	Next map[int32]int64 `json:"next"`
	// Epochs says under which leaders the offsets before Next were written. Version 0.1.0 stored none.
	Epochs map[int32]history `json:"epochs,omitempty"`
}

type partition struct {
	topic  string
	number int32
}

type source struct {
	*spec
	client *kgo.Client
	// stored is the position at opening.
	stored, at position
	// reading has the partitions that are being fetched, each with its leader's epoch at the last refresh.
	reading   map[partition]int32
	refreshAt time.Time
	moved     bool
	gaps      []string
	fetched   []*kgo.Record
	// verified is the record for whose sake the position was last checked against the log.
	verified *kgo.Record
	// hasEpochs is whether the brokers say where an epoch ended.
	hasEpochs bool
}

func (s *source) Close() error {
	s.client.Close()
	return nil
}

// refresh checks the position against each partition's log, and starts to read those that are new.
// It also finds out when brokers cannot be reached, which a fetch does not tell.
func (s *source) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*connector.DialTimeout)
	defer cancel()
	admin := kadm.NewClient(s.client)
	topics, err := admin.ListTopicsWithInternal(ctx, s.Topics...)
	if err != nil {
		return fmt.Errorf("list the topics: %w", err)
	}
	for _, t := range topics.Sorted() {
		if t.Err != nil {
			return fmt.Errorf("read the topic %q: %w", t.Topic, t.Err)
		}
	}
	starts, startErr := admin.ListStartOffsets(ctx, s.Topics...)
	ends, endErr := admin.ListEndOffsets(ctx, s.Topics...)
	if err := cmp.Or(startErr, endErr, starts.Error(), ends.Error()); err != nil {
		return fmt.Errorf("list the offsets: %w", err)
	}
	for _, t := range topics.Sorted() {
		if s.at[t.Topic] == nil {
			s.at[t.Topic] = s.begin(t, starts, ends)
		} else if s.at[t.Topic].ID != t.ID.String() {
			return fmt.Errorf("the topic %q was replaced", t.Topic)
		}
	}
	epochEnds, err := s.epochEnds(ctx, topics)
	if err != nil {
		return fmt.Errorf("ask where the leaders' epochs ended: %w", err)
	}
	s.refreshAt = time.Now().Add(time.Duration(s.Refresh))
	for _, t := range topics.Sorted() {
		for number, detail := range t.Partitions {
			start, hasStart := starts.Lookup(t.Topic, number)
			end, hasEnd := ends.Lookup(t.Topic, number)
			if hasStart && hasEnd {
				p := partition{t.Topic, number}
				s.consume(p, extent{start: start.Offset, end: end.Offset, leaderEpoch: detail.LeaderEpoch, epochEnd: epochEnds[p]})
			}
		}
	}
	return nil
}

// begin returns how far a topic has been read.
func (s *source) begin(t kadm.TopicDetail, starts, ends kadm.ListedOffsets) *topic {
	fresh := &topic{ID: t.ID.String(), Next: map[int32]int64{}, Epochs: map[int32]history{}}
	stored, unknown := s.stored[t.Topic], kadm.TopicID{}.String()
	from := starts
	switch {
	case stored == nil && s.Start == connector.End:
		from = ends
	case stored == nil:
	case stored.ID == fresh.ID || stored.ID == unknown || fresh.ID == unknown:
		maps.Copy(fresh.Next, stored.Next)
		maps.Copy(fresh.Epochs, stored.Epochs)
		return fresh
	default:
		s.gaps = append(s.gaps, fmt.Sprintf("the topic %s was replaced, and the end of the old one may not have been read", t.Topic))
	}
	for number, listed := range from[t.Topic] {
		fresh.Next[number] = listed.Offset
	}
	return fresh
}

// consume has a partition fetched from where its log and the position agree. One that is new begins at offset 0.
func (s *source) consume(p partition, log extent) {
	at := s.at[p.topic]
	_, reading := s.reading[p]
	s.reading[p] = log.leaderEpoch
	if reading && log.epochEnd == nil {
		return
	}
	next, epochs := at.Next[p.number], at.Epochs[p.number]
	switch agreed, known := epochs.agreement(next, log); {
	case !known:
		s.gaps = append(s.gaps, fmt.Sprintf("%s, partition %d, went back from offset %d to an unknown one, and is read again from its start", p.topic, p.number, next))
		next, epochs = log.start, nil
	case agreed < next:
		s.gaps = append(s.gaps, fmt.Sprintf("%s, partition %d, lost its offsets from %d on to a new leader, and is read from there again", p.topic, p.number, agreed))
		next, epochs = agreed, epochs.before(agreed)
		// The logs may have parted in an earlier epoch still, and what follows may have been removed.
		s.refreshAt = time.Time{}
	case reading:
		// What is before the log's start may be in hand. If it is not, a fetch says so.
		return
	case next < log.start:
		s.gaps = append(s.gaps, fmt.Sprintf("offsets %d to %d of %s, partition %d, were removed unread", next, log.start-1, p.topic, p.number))
		next, epochs = log.start, nil
	}
	if len(epochs) == 0 && next == log.end {
		epochs = epochs.with(log.leaderEpoch, next)
	}
	at.Next[p.number], at.Epochs[p.number], s.moved = next, epochs, true
	if reading {
		s.stopFetching(p)
	}
	if s.refreshAt.IsZero() {
		delete(s.reading, p)
		return
	}
	s.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{p.topic: {p.number: kgo.NoResetOffset().At(next)}})
}

// stopFetching forgets what the client has fetched of a partition.
func (s *source) stopFetching(p partition) {
	s.client.RemoveConsumePartitions(map[string][]int32{p.topic: {p.number}})
	s.fetched = slices.DeleteFunc(s.fetched, func(r *kgo.Record) bool { return partition{r.Topic, r.Partition} == p })
}

// doubtful reports whether r is from a leader whose log the position has not been checked against.
func (s *source) doubtful(r *kgo.Record) bool {
	last := s.at[r.Topic].Epochs[r.Partition].last()
	if last == noEpoch || r.LeaderEpoch == last || r == s.verified {
		return false
	}
	return r.LeaderEpoch < last || r.LeaderEpoch > s.reading[partition{r.Topic, r.Partition}]
}

func (s *source) Read(ctx context.Context) (*pipe.Batch, error) {
	for len(s.fetched) == 0 && !s.moved {
		if err := s.fetch(ctx); err != nil {
			return nil, err
		}
	}
	if len(s.fetched) > 0 && s.doubtful(s.fetched[0]) {
		s.verified = s.fetched[0]
		if err := s.refresh(ctx); err != nil {
			return nil, err
		}
	}
	b := &pipe.Batch{Gaps: s.gaps}
	for ; len(s.fetched) > 0 && !b.Full() && !s.doubtful(s.fetched[0]); s.fetched = s.fetched[1:] {
		r := s.fetched[0]
		s.at[r.Topic].pass(r)
		if r.Attrs.IsControl() {
			continue
		}
		tags := []format.Tag{{Name: "_topic", Value: []byte(r.Topic)}, {Name: "_key", Value: r.Key}}
		if r.Key == nil {
			tags = tags[:1]
		}
		if r.Timestamp.Unix() <= 0 {
			r.Timestamp = time.Time{}
		}
		s.AddMessage(b, r.Value, r.Timestamp, tags...)
	}
	b.Position, s.gaps, s.moved = connector.Position(&s.at), nil, false
	return b, nil
}

func (s *source) fetch(ctx context.Context) error {
	if !time.Now().Before(s.refreshAt) {
		return s.refresh(ctx)
	}
	poll, cancel := context.WithDeadline(ctx, s.refreshAt)
	defer cancel()
	fetches := s.client.PollFetches(poll)
	s.fetched = fetches.Records()
	for _, failed := range fetches.Errors() {
		_, cut := errors.AsType[*kgo.ErrDataLoss](failed.Err)
		if cut || errors.Is(failed.Err, kerr.OffsetOutOfRange) {
			// The refresh finds what became of the offset, and starts the partition again.
			p := partition{failed.Topic, failed.Partition}
			s.stopFetching(p)
			delete(s.reading, p)
			s.refreshAt = time.Time{}
		} else if poll.Err() == nil || !errors.Is(failed.Err, poll.Err()) {
			return fmt.Errorf("read %s, partition %d: %w", failed.Topic, failed.Partition, failed.Err)
		}
	}
	if s.refreshAt.IsZero() {
		// A broker that refuses an offset which it lists must not be asked without end.
		return await.Sleep(ctx, 100*time.Millisecond)
	}
	return ctx.Err()
}
