package streams

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/stream"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/share"
)

// tolerance is how wrong a bot's clock may seem, for the time that its request took, without being corrected.
const tolerance = 5 * time.Second

// upload is one request from a bot.
type upload struct {
	service *Service
	bot     *registry.Bot
	peer    *share.Peer
	arrived time.Time
	// epoch names the bot's present store, and skew is what to add to its clock.
	epoch uint64
	skew  time.Duration
	zone  stream.Zone
	// bundles is true if the bot may send them.
	bundles bool
	bundler wire.Bundler
	// trickle is nil unless the bot keeps the request open.
	trickle *trickle
	items   []*item
	// settled is how many of the items have been through settle.
	settled int
	// failure is why dead letters were not stored. Later ones must not overtake them.
	failure error
}

// trickle is what the relay holds for an upload that stays open.
type trickle struct {
	// leave gives up its place. It is nil if there was none, and then only the first batches are taken.
	leave func()
	lap   func(began time.Time)
	// hasFailed is set once a batch was not stored, which the bot must hear at once.
	hasFailed atomic.Bool
}

// item is one batch of an upload.
type item struct {
	collector string
	gaps      []string
	journal   *journal
	records   *write
	letters   *write
}

func (s *Service) serveUpload(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	bot := s.Registry.BotOf(gateway.CallerOf(ctx))
	if bot == nil {
		return fleet.Denied("this key is no longer a bot's")
	}
	u := &upload{service: s, bot: bot, peer: share.NewPeer(w), arrived: time.Now(), epoch: bot.State().Store}
	defer context.AfterFunc(ctx, u.peer.End)()
	body := u.peer.Reader(r.Body, gateway.SendPatience)
	var err error
	for err == nil && !u.endsEarly() {
		err = u.receive(ctx, body)
	}
	if u.trickle != nil && u.trickle.leave != nil {
		u.trickle.leave()
	}
	// Even if the request broke off, what was taken of it is seen through.
	u.settle()
	receipts := u.receipts()
	switch {
	case errors.Is(err, io.EOF) || u.endsEarly():
		_, _ = w.Write(receipts)
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, share.ErrStalled):
		return err
	}
	return fleet.Invalid("the upload could not be read: %v", err)
}

// endsEarly reports whether a trickle is to be answered now.
func (u *upload) endsEarly() bool {
	return u.trickle != nil && len(u.items) > 0 && (u.trickle.leave == nil || u.trickle.hasFailed.Load())
}

// receive takes one frame. It returns io.EOF at the end of the body.
func (u *upload) receive(ctx context.Context, body io.Reader) error {
	var head [4]byte
	if _, err := io.ReadFull(body, head[:]); err != nil {
		return err
	}
	size := int64(binary.BigEndian.Uint32(head[:]))
	if size > wire.MaxBatchFrame {
		return fmt.Errorf("a batch has %d bytes, and the limit is %d", size, wire.MaxBatchFrame)
	}
	memory, began, before := u.service.uploading.Claim(u.bot.Name, u.peer), time.Now(), len(u.items)
	err := u.read(ctx, memory, io.MultiReader(bytes.NewReader(head[:]), body), size+int64(len(head)))
	if len(u.items) == before {
		memory.Release()
		return err
	}
	go u.follow(u.items[before:], u.trickle, memory, began)
	// Dead letters and gaps are outside the claim, so few may wait. Those of a trickle would wait long.
	waiting := u.items[u.settled:]
	if (u.trickle != nil || len(waiting) >= wire.MaxUploadBatches) && slices.ContainsFunc(waiting, (*item).hasRemarks) {
		u.settle()
	}
	return err
}

func (it *item) hasRemarks() bool { return it.letters != nil || len(it.gaps) > 0 }

// follow gives back the memory of a frame once its items are stored. It ends a trickle if one is not.
func (u *upload) follow(items []*item, t *trickle, memory *share.Claim, began time.Time) {
	hasFailed := false
	for _, it := range items {
		hasFailed = it.records.wait() != nil || hasFailed
	}
	memory.Release()
	if t == nil {
		return
	}
	t.lap(began)
	if hasFailed {
		t.hasFailed.Store(true)
		u.peer.End()
	}
}

// read reads a frame of this size, and queues its batches.
func (u *upload) read(ctx context.Context, memory *share.Claim, from io.Reader, size int64) error {
	data, err := memory.ReadAll(ctx, from, size)
	if err == nil && int64(len(data)) < size {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return fmt.Errorf("a batch was cut short: %w", err)
	}
	for frame, err := range wire.UploadKinds.Split(data) {
		if err != nil {
			return err
		}
		switch f := frame.(type) {
		case *wire.Upload:
			u.begin(ctx, f)
		case *wire.Batch:
			return u.queue(ctx, []*wire.Batch{f}, true)
		case *wire.Bundle:
			if err := memory.Take(ctx, int64(min(max(f.Size, 0), wire.MaxBundle))); err != nil {
				return err
			}
			batches, err := u.bundler.Open(f)
			if err != nil {
				return err
			}
			return u.queue(ctx, batches, false)
		}
	}
	return nil
}

func (u *upload) begin(ctx context.Context, f *wire.Upload) {
	u.skew, u.zone, u.bundles = u.arrived.Sub(f.Clock), zoneOfBot(f), f.Bundles
	if u.skew.Abs() < tolerance || f.Clock.IsZero() {
		u.skew = 0
	}
	if f.Trickles && u.trickle == nil {
		u.trickle = &trickle{lap: gateway.Laps(ctx)}
		u.trickle.leave, _ = u.service.trickling.TryEnter(u.bot.Name)
	}
}

// queue takes batches, whose records are plain JSON Lines unless arePacked.
func (u *upload) queue(ctx context.Context, batches []*wire.Batch, arePacked bool) error {
	limit := wire.MaxUploadBatches
	if u.bundles {
		limit = wire.MaxBundledBatches
	}
	if len(u.items)+len(batches) > limit {
		return fmt.Errorf("it has more than %d batches", limit)
	}
	for _, b := range batches {
		u.items = append(u.items, u.take(ctx, b, arePacked))
	}
	return nil
}

// take checks a batch and queues its records.
func (u *upload) take(ctx context.Context, b *wire.Batch, isPacked bool) *item {
	it := &item{collector: fleet.Clip(b.Collector, 200), gaps: b.Gaps}
	if u.failure != nil {
		it.records = failedWrite(u.failure)
		return it
	}
	var err error
	once := &highWater{u.bot.Name, numbered{digest([]byte(b.Collector)), b.Store ^ u.epoch, b.Number}}
	if !u.service.wasDeleted(b.Stream, once) {
		it.journal, err = u.service.streamOf(u.bot.Name, b.Stream)
	}
	// This is asked again, since streamOf waits for a deletion that is under way.
	if u.service.wasDeleted(b.Stream, once) {
		it.journal, it.records = nil, repeatedWrite()
		return it
	}
	if err != nil {
		it.records = failedWrite(err)
		return it
	}
	records := &write{highWater: once, gaps: len(b.Gaps)}
	// A high-water mark stands for all lower numbers, so a batch must never overtake one that was not stored.
	for _, earlier := range u.items {
		if earlier.collector == it.collector && earlier.journal == it.journal {
			records.behind = earlier.records
		} else if earlier.collector == it.collector && earlier.records.wait() != nil {
			it.records = failedWrite(earlier.records.err)
			return it
		}
	}

	err = u.service.withScratch(ctx, "bot:"+u.bot.Name, func(buffer []byte) []byte {
		in, packed, used := u.unpack(b, isPacked, it, buffer)
		records.batches = in.batches(packed)
		in.addDead(b.Dead)
		if letters := in.letters(); len(letters) > 0 {
			it.letters = &write{batches: letters, highWater: once}
		}
		return used
	})
	if err != nil {
		it.records = failedWrite(err)
		return it
	}
	it.records = it.journal.submit(records)
	return it
}

func (s *Service) streamOf(bot, stream string) (*journal, error) {
	if mayWrite := s.mayWrite.Load(); mayWrite == nil || *mayWrite == nil || !(*mayWrite)(bot, stream) {
		return nil, fleet.Denied("no collector of %s names the stream %q", bot, fleet.Clip(stream, 80)).
			WithHint("its records wait on the bot until the fleet file has one that does")
	}
	return s.writable(stream)
}

// unpack checks each record, in a buffer that it returns. packed is set if the batch can be stored as it came.
func (u *upload) unpack(b *wire.Batch, isPacked bool, it *item, buf []byte) (in *intake, packed, used []byte) {
	now := time.Now()
	in = &intake{bot: u.bot.Name, collector: it.collector, time: b.Time.Add(u.skew)}
	shift := u.skew
	// The clock was set between the reading and the sending, so all that is known is when the batch came.
	if in.time.After(now.Add(tolerance)) || in.time.Before(u.bot.State().Enrolled.Add(-tolerance)) {
		in.time, shift = now, now.Sub(b.Time)
	}
	if b.SendersTimes {
		shift = 0 // the bot's clock had no part in them
	}
	lines, used := b.Records, buf
	var err error
	if isPacked {
		lines, err = wire.Unpack(b.Records, buf)
		packed, used = b.Records, lines
	}
	count := bytes.Count(lines, []byte("\n"))
	var times []time.Time
	switch {
	case err != nil:
	case count > fleet.MaxBatchRecords:
		err = fmt.Errorf("it has more than the limit of %d records", fleet.MaxBatchRecords)
	case count != b.Count || len(lines) > 0 && lines[len(lines)-1] != '\n':
		err = fmt.Errorf("it has %d whole records", count)
	default:
		times, err = wire.UnpackTimes(b.Times, count)
	}
	if err != nil {
		reason := fmt.Sprintf("a batch of %d records could not be read: %v", b.Count, err)
		in.dead = []fleet.DeadLetter{{Reason: reason, Collector: it.collector}}
		return in, nil, buf
	}

	in.holdTo(it.journal.settings.Load(), u.zone)
	in.records = make([][]byte, 0, count)
	for i := range count {
		var line []byte
		var at time.Time
		line, lines, _ = bytes.Cut(lines, []byte("\n"))
		if times != nil && !times[i].IsZero() {
			at = times[i].Add(shift)
		}
		if !in.sift(line, at) {
			packed = nil
		}
	}
	return in, packed, used
}

// settle waits for the batches so far, and stores the dead letters and gaps of each whose records are stored.
func (u *upload) settle() {
	items := u.items[u.settled:]
	u.settled = len(u.items)
	for _, it := range items {
		if it.records.wait() != nil {
			it.letters, it.gaps = nil, nil
			continue
		}
		if it.letters != nil {
			it.letters = u.service.bury(it.journal, it.letters)
		}
		if !it.records.repeat {
			u.service.noteGaps(u.bot.Name, it.journal.name, it.collector, it.gaps)
		}
		it.gaps = nil
	}
	for _, it := range items {
		if it.letters == nil || it.letters.wait() == nil {
			continue
		}
		u.failure = it.letters.err
		if u.trickle != nil {
			u.trickle.hasFailed.Store(true)
		}
	}
}

// receipts answers the items, which are settled.
func (u *upload) receipts() (frames []byte) {
	var receipts []*wire.Receipt
	for _, it := range u.items {
		err, receipt := it.records.err, &wire.Receipt{Outcome: wire.Stored, TakesBundles: true}
		if it.letters != nil {
			err = it.letters.err
		}
		if err != nil {
			receipt.Outcome, receipt.Reason = wire.PushedBack, err.Error()
			if fleet.AsProblem(err).Status < http.StatusInternalServerError {
				receipt.Outcome = wire.Refused
			}
		}
		if last := len(receipts) - 1; u.bundles && last >= 0 && receipts[last].Outcome == receipt.Outcome {
			receipts[last].Further++
		} else {
			receipts = append(receipts, receipt)
		}
	}
	for _, receipt := range receipts {
		frames = wire.Append(frames, receipt)
	}
	return frames
}
