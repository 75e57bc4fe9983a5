package kafka

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/edgectl/edgectl/data/connector"
)

// A partition whose leader lacked some records gives their offsets to new ones, so an offset
// alone is no place in a log. An offset with the epoch of the leader that wrote it is one.

const (
	noEpoch = -1
	// maxHistory is how many epochs are remembered of each partition.
	maxHistory = 4
)

// history lists the last epochs whose records were read, oldest first.
type history []epoch

type epoch struct {
	Number int32 `json:"n"`
	// From is the first offset that is known to belong to it.
	From int64 `json:"from"`
}

// extent is what the brokers say of a partition's log.
type extent struct {
	start, end  int64
	leaderEpoch int32
	// epochEnd, if they were asked, is the end of the last epoch that we read. If the
	// log lacks that epoch it is the end of the one before. It is negative if they cannot say.
	epochEnd *kadm.OffsetForLeaderEpoch
}

func (h history) last() int32 {
	if len(h) == 0 {
		return noEpoch
	}
	return h[len(h)-1].Number
}

// with returns the history after which the epoch number begins at from.
func (h history) with(number int32, from int64) history {
	if number < 0 {
		return nil
	}
	h = slices.DeleteFunc(h, func(e epoch) bool { return e.Number >= number })
	h = append(h, epoch{number, from})
	return h[max(len(h)-maxHistory, 0):]
}

// before returns the history of the offsets that are less than offset.
func (h history) before(offset int64) history {
	return slices.DeleteFunc(h, func(e epoch) bool { return e.From >= offset })
}

// agreement returns the offset, at most next, up to which the log is the one that was
// read. If it is not that log, and nothing says where the two parted, known is false.
func (h history) agreement(next int64, log extent) (offset int64, known bool) {
	if log.epochEnd == nil {
		return next, next <= log.end
	}
	if log.epochEnd.EndOffset < 0 {
		return next, next <= log.end && h.last() <= log.leaderEpoch
	}
	offset = min(next, log.epochEnd.EndOffset)
	// The log has none of the epochs after the one that it answered for, whatever it holds at their offsets.
	for _, e := range h {
		if log.epochEnd.LeaderEpoch >= 0 && e.Number > log.epochEnd.LeaderEpoch {
			offset = min(offset, e.From)
		}
	}
	return offset, true
}

// pass moves the position past r.
func (t *topic) pass(r *kgo.Record) {
	if epochs := t.Epochs[r.Partition]; epochs.last() != r.LeaderEpoch {
		t.Epochs[r.Partition] = epochs.with(r.LeaderEpoch, t.Next[r.Partition])
	}
	t.Next[r.Partition] = r.Offset + 1
}

// hasEpochs reports whether the brokers tell a consumer where an epoch ended, as Kafka does from 2.3 on.
func hasEpochs(ctx context.Context, client *kgo.Client) (bool, error) {
	const firstForConsumers = 3
	ctx, cancel := context.WithTimeout(ctx, 2*connector.DialTimeout)
	defer cancel()
	request := kmsg.NewPtrApiVersionsRequest()
	versions, err := request.RequestWith(ctx, client)
	if err != nil {
		return false, fmt.Errorf("reach the brokers: %w", err)
	}
	return slices.ContainsFunc(versions.ApiKeys, func(key kmsg.ApiVersionsResponseApiKey) bool {
		return key.ApiKey == kmsg.OffsetForLeaderEpoch.Int16() && key.MaxVersion >= firstForConsumers
	}), nil
}

// epochEnds asks each partition's leader where the last epoch that was read of it ended.
func (s *source) epochEnds(ctx context.Context, topics kadm.TopicDetails) (map[partition]*kadm.OffsetForLeaderEpoch, error) {
	var request kadm.OffsetForLeaderEpochRequest
	topics.EachPartition(func(p kadm.PartitionDetail) {
		if last := s.at[p.Topic].Epochs[p.Partition].last(); last != noEpoch {
			request.Add(p.Topic, p.Partition, last)
		}
	})
	if !s.hasEpochs || len(request) == 0 {
		return nil, nil
	}
	answers, err := kadm.NewClient(s.client).OffsetForLeaderEpoch(ctx, request)
	if err != nil {
		return nil, err
	}
	ends := map[partition]*kadm.OffsetForLeaderEpoch{}
	for name, partitions := range answers {
		for number, answer := range partitions {
			if answer.Err != nil {
				return nil, fmt.Errorf("%s, partition %d: %w", name, number, answer.Err)
			}
			ends[partition{name, number}] = &answer
		}
	}
	return ends, nil
}
