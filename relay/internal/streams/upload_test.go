package streams_test

import (
	"bytes"
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/data/connector/metrics"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// uploader is a bot that may write to vitals, and whose batches the test makes.
type uploader struct {
	*tf.Fleet
	host *host.Host
	// zone is the bot's, if it tells one.
	zone *time.Location
}

func startUploader(t *testing.T) *uploader {
	t.Parallel()
	u, hosts := &uploader{Fleet: tf.Start(t, tf.Connectors(metrics.Kind()))}, make(chan *host.Host, 1)
	u.MustApply(vitals + "  other:\ncollectors: {ward: {bots: all, stream: vitals, metrics: }}")
	u.AddBot(tf.BotSpec{Name: "ward", Parts: []host.Part{func(h *host.Host) (func(context.Context), error) {
		hosts <- h
		return func(context.Context) {}, nil
	}}})
	u.host = <-hosts
	return u
}

func numbered(number uint64, records ...string) *wire.Batch {
	var lines [][]byte
	for _, record := range records {
		lines = append(lines, []byte(record))
	}
	return &wire.Batch{Collector: "ward", Stream: "vitals", Store: 1, Number: number, Time: time.Now(), Count: len(lines), Records: wire.Pack(lines)}
}

// send uploads as a bot whose clock is wrong by skew, until it has every receipt.
func (u *uploader) send(skew time.Duration, batches ...*wire.Batch) (outcomes []wire.Outcome) {
	tf.Await(u.T, "the receipts", func() bool {
		link, err := u.host.Linked(u.T.Context())
		tf.Check(u.T, err)
		upload := &wire.Upload{Clock: time.Now().Add(skew)}
		if u.zone != nil {
			upload.Offsets = wire.OffsetsAround(upload.Clock.In(u.zone))
		}
		body := wire.Append(nil, upload)
		for _, b := range batches {
			body = wire.Append(body, b)
		}
		request, _ := http.NewRequestWithContext(u.T.Context(), http.MethodPost, transport.Origin+wire.UploadPath, bytes.NewReader(body))
		response, err := link.Conn.RoundTrip(request)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		outcomes = nil
		for receipts := wire.NewReader(response.Body, wire.ReceiptKinds, 1<<16); len(outcomes) < len(batches); {
			frame, err := receipts.Next()
			if err != nil {
				return false
			}
			outcomes = append(outcomes, frame.(*wire.Receipt).Outcome)
		}
		return true
	})
	return outcomes
}

func TestABatchThatIsSentAgainIsStoredOnceWithItsDeadLetters(t *testing.T) {
	u := startUploader(t)
	const a, b, c = `{"patient":"a"}`, `{"patient":"b"}`, `{"patient":"c"}`
	first := numbered(1, a, `{"bpm":1}`)
	u.send(0, first, first)
	u.RestartRelay()
	afresh := numbered(1, c)
	afresh.Store = 2
	if got := u.send(0, first, numbered(2, b), afresh); !slices.Equal(got, []wire.Outcome{wire.Stored, wire.Stored, wire.Stored}) {
		t.Errorf("the outcomes are %v", got)
	}
	holds(t, read(t, u.Open(string(u.Config.Operator)), "vitals", client.ReadOptions{}), a, b, c)
	if s := u.Relay.Streams().List(admin)[1]; s.Dead != 1 {
		t.Errorf("it is %+v", s)
	}
}

func TestABotWritesOnlyToItsCollectorsStreams(t *testing.T) {
	u := startUploader(t)
	for _, name := range []string{"other", "new", fleet.EventsStream, "vitals.dead"} {
		stray := numbered(1, "{}")
		stray.Stream = name
		// The second must wait too, or the first would later be taken for a repeat.
		if got := u.send(0, stray, numbered(2, `{"patient":"a"}`)); !slices.Equal(got, []wire.Outcome{wire.Refused, wire.Refused}) {
			t.Errorf("%s: the outcomes are %v", name, got)
		}
	}
	holds(t, append(read(t, u.Client, "other", client.ReadOptions{}), read(t, u.Client, "vitals", client.ReadOptions{})...))
}

func TestABatchThatIsDamagedOrPastALimitIsADeadLetterAndTheNextIsStored(t *testing.T) {
	u := startUploader(t)
	const good = `{"patient":"a"}`
	garbled, miscounted := numbered(2, good), numbered(3, good)
	garbled.Records, miscounted.Count = []byte("not zstd"), 2
	u.send(0, numbered(1, strings.Repeat(" ", fleet.MaxBatch+1)), garbled, miscounted, numbered(4, `{"patient":"a","_bot":"another"}`, good))
	holds(t, read(t, u.Client, "vitals", client.ReadOptions{}), good)
	letters, reasons := read(t, u.Client, "vitals", client.ReadOptions{Dead: true}), []string{"limit of 8 MiB", "could not be read", "1 whole records", "set by the relay"}
	if !slices.EqualFunc(letters, reasons, func(letter fleet.Record, reason string) bool { return bytes.Contains(letter.Data, []byte(reason)) }) {
		t.Errorf("the dead letters are %.1000v", letters)
	}
}

func TestTheTimeOfARecordIsCorrectedForItsBotsClock(t *testing.T) {
	u := startUploader(t)
	for i, skew := range []time.Duration{24 * time.Hour, time.Until(time.Unix(100, 0))} {
		before, b := time.Now().Add(-time.Second), numbered(uint64(i+1), `{"patient":"a"}`)
		b.Time = b.Time.Add(skew)
		u.send(skew, b)
		if at := read(t, u.Client, "vitals", client.ReadOptions{})[i].Time; at.Before(before) || at.After(time.Now()) {
			t.Errorf("with a clock that is out by %s, it has the time %s", skew, at)
		}
	}
}

func TestATimeThatASenderWroteIsNotCorrectedForTheBotsClock(t *testing.T) {
	const skew = 24 * time.Hour
	u, written := startUploader(t), time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC)
	for i, bySender := range []bool{true, false} {
		b := numbered(uint64(i+1), `{"patient":"a"}`)
		b.Time, b.Times, b.SendersTimes = b.Time.Add(skew), wire.PackTimes([]time.Time{written}), bySender
		u.send(skew, b)
		if at := read(t, u.Client, "vitals", client.ReadOptions{})[i].Time; at.Equal(written) != bySender {
			t.Errorf("with SendersTimes %t, it has the time %s", bySender, at)
		}
	}
}
