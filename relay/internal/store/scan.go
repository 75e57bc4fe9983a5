package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// silenceBeforeSurvey is how long an embedded server may give no message before its files are suspected.
const silenceBeforeSurvey = 3 * time.Second

var errSilent = errors.New("messages that were asked for did not arrive")

// scan yields the messages that the stream has of those that state counts, in order.
func (st *stream) scan(ctx context.Context, state jetstream.StreamState) iter.Seq2[message, error] {
	return func(yield func(message, error) bool) {
		if state.Msgs == 0 {
			return
		}
		if err := st.consume(ctx, 1, state.LastSeq, yield); err != nil {
			yield(message{}, fmt.Errorf("read the store's %s: %w", st, err))
		}
	}
}

// consume yields the messages from first to last. On a cluster a consumer can fall silent,
// as its server dies or has yet to hear of it, and another then takes over.
func (st *stream) consume(ctx context.Context, first, last uint64, yield func(message, error) bool) error {
	if !st.store.clustered {
		return st.consumeEmbedded(ctx, first, last, yield)
	}
	for wait, waited := firstAttempt/2, time.Duration(0); ; {
		next, err := st.pull(ctx, first, last, wait, yield)
		if next > first {
			first, waited = next, 0
		}
		waited += wait
		if ctx.Err() != nil || !errors.Is(err, errSilent) || waited > clusterPatience {
			return err
		}
		wait = min(2*wait, 5*firstAttempt)
	}
}

// consumeEmbedded looks at the blocks if the server falls silent, as it does at a message that it cannot read.
func (st *stream) consumeEmbedded(ctx context.Context, first, last uint64, yield func(message, error) bool) error {
	if err := st.store.guard.beforeReading(st.name, span{first, last}); err != nil {
		return err
	}
	for waited := time.Duration(0); ; waited += silenceBeforeSurvey {
		next, err := st.pull(ctx, first, last, silenceBeforeSurvey, yield)
		if next > first {
			first, waited = next, 0
		}
		if ctx.Err() != nil || !errors.Is(err, errSilent) || waited > diskPatience {
			return err
		}
		if waited > 0 {
			continue
		}
		if err := st.findDamage(ctx); err != nil {
			return err
		}
	}
}

// pullLimit bounds what a consumer is sent ahead. With a bound on bytes alone the library makes room for a million messages,
// which costs far more than to read a few. A short read is given room for all of its messages, and for statuses among them.
func (st *stream) pullLimit(first, last uint64) jetstream.PullMessagesOpt {
	const shortRead = 1024
	size := int(min(max(2*st.store.conn.MaxPayload(), 8<<20), 2*MaxEntry))
	if last-first < shortRead {
		return jetstream.PullMaxMessagesWithBytesLimit(4*shortRead, size)
	}
	return jetstream.PullMaxBytes(size)
}

// pull reads with one consumer, and returns the number to go on from.
func (st *stream) pull(ctx context.Context, first, last uint64, wait time.Duration, yield func(message, error) bool) (next uint64, err error) {
	consumer, err := fetch(ctx, &st.store.client, func(ctx context.Context) (jetstream.Consumer, error) {
		// The library's ordered consumer does the same as this, but waits ten seconds for each answer that is lost.
		return st.handle.CreateConsumer(ctx, jetstream.ConsumerConfig{
			DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: first,
			AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: diskPatience,
		})
	})
	if err != nil {
		return first, err
	}
	defer func() {
		// Nobody waits for the answer, as the consumer ends by itself if this is lost.
		_ = st.store.conn.PublishRequest("$JS.API.CONSUMER.DELETE."+streamPrefix+st.name+"."+consumer.CachedInfo().Name, nats.NewInbox(), nil)
	}()
	messages, err := consumer.Messages(st.pullLimit(first, last))
	if err != nil {
		return first, err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	next = first
	for count := uint64(1); ; count++ {
		got, err := messages.Next(jetstream.NextMaxWait(wait))
		if err != nil {
			return next, errors.Join(err, errSilent, ctx.Err())
		}
		about, err := got.Metadata()
		if err == nil && about.Sequence.Consumer != count {
			err = errSilent
		}
		if err != nil || about.Sequence.Stream > last {
			return next, err
		}
		m, err := st.read(ctx, &jetstream.RawStreamMsg{
			Subject: got.Subject(), Sequence: about.Sequence.Stream, Header: got.Headers(), Data: got.Data(), Time: about.Timestamp,
		})
		if err != nil || !yield(m, nil) || m.Seq == last {
			return next, err
		}
		next = m.Seq + 1
	}
}
