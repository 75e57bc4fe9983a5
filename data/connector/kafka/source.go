package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
)

// position has each topic by name.
type position map[string]*topic

type topic struct {
	// ID tells a topic from an earlier one of the same name. Old brokers give zeros.
	ID string `json:"id"`
	// Next is the offset to read next in each partition.
	Next map[int32]int64 `json:"next"`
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
	reading    map[partition]bool
	refreshAt  time.Time
	moved      bool
	gaps       []string
	fetched    []*kgo.Record
}

func (s *source) Close() error {
	s.client.Close()
	return nil
}

// refresh starts to read the partitions that are new. It also finds out when brokers cannot be reached, which a fetch does not tell.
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
			s.at[t.Topic] = s.begin(t, ends)
		} else if s.at[t.Topic].ID != t.ID.String() {
			return fmt.Errorf("the topic %q was replaced", t.Topic)
		}
		for partition := range t.Partitions {
			start, hasStart := starts.Lookup(t.Topic, partition)
			if end, hasEnd := ends.Lookup(t.Topic, partition); hasStart && hasEnd {
				s.consume(t.Topic, partition, start.Offset, end.Offset)
			}
		}
	}
	s.refreshAt = time.Now().Add(time.Duration(s.Refresh))
	return nil
}

// begin returns how far a topic has been read.
func (s *source) begin(t kadm.TopicDetail, ends kadm.ListedOffsets) *topic {
	fresh := &topic{t.ID.String(), map[int32]int64{}}
	switch stored, unknown := s.stored[t.Topic], (kadm.TopicID{}).String(); {
	case stored == nil && s.Start == connector.End:
		for partition, end := range ends[t.Topic] {
			fresh.Next[partition] = end.Offset
		}
	case stored == nil:
	case stored.ID == fresh.ID || stored.ID == unknown || fresh.ID == unknown:
		maps.Copy(fresh.Next, stored.Next)
	default:
		s.gaps = append(s.gaps, fmt.Sprintf("the topic %s was replaced, and the end of the old one may not have been read", t.Topic))
	}
	return fresh
}

func (s *source) consume(name string, number int32, start, end int64) {
	if s.reading[partition{name, number}] {
		return
	}
	next, known := s.at[name].Next[number]
	switch {
	case !known:
		next = start
	case next < start:
		s.gaps = append(s.gaps, fmt.Sprintf("offsets %d to %d of %s, partition %d, were removed unread", next, start-1, name, number))
		next = start
	case next > end:
		s.gaps = append(s.gaps, fmt.Sprintf("%s, partition %d, went back from offset %d to %d, and is read again from its start", name, number, next, end))
		next = start
	}
	s.at[name].Next[number], s.reading[partition{name, number}], s.moved = next, true, true
	s.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{name: {number: kgo.NoResetOffset().At(next)}})
}

func (s *source) Read(ctx context.Context) (*pipe.Batch, error) {
	for len(s.fetched) == 0 && !s.moved {
		if err := s.fetch(ctx); err != nil {
			return nil, err
		}
	}
	b := &pipe.Batch{Gaps: s.gaps}
	for ; len(s.fetched) > 0 && !b.Full(); s.fetched = s.fetched[1:] {
		r := s.fetched[0]
		s.at[r.Topic].Next[r.Partition] = r.Offset + 1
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
	for _, failed := range fetches.Errors() {
		if lost, ok := errors.AsType[*kgo.ErrDataLoss](failed.Err); ok {
			s.gaps = append(s.gaps, fmt.Sprintf("%s, partition %d, lost its offsets from %d on to a new leader", lost.Topic, lost.Partition, lost.ResetTo))
			s.at[lost.Topic].Next[lost.Partition], s.moved = lost.ResetTo, true
		} else if poll.Err() == nil || !errors.Is(failed.Err, poll.Err()) {
			return fmt.Errorf("read %s, partition %d: %w", failed.Topic, failed.Partition, failed.Err)
		}
	}
	s.fetched = fetches.Records()
	return ctx.Err()
}
