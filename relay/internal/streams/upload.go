package streams

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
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
	// epoch names the bot's present store, and skew is what to add to its clock.
	epoch uint64
	skew  time.Duration
	zone  stream.Zone
	items []*item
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
	arrived, bot := time.Now(), s.Registry.BotOf(gateway.CallerOf(r.Context()))
	if bot == nil {
		return fleet.Denied("this key is no longer a bot's")
	}
	u := &upload{service: s, bot: bot, epoch: bot.State().Store}
	peer := share.NewPeer(w)
	body := peer.Reader(r.Body, gateway.SendPatience)
	var err error
	for err == nil {
		err = u.receive(r.Context(), peer, body, arrived)
	}
	// Even if the request broke off, what was taken of it is seen through.
	receipts := u.finish()
	if errors.Is(err, share.ErrStalled) {
		return err
	} else if !errors.Is(err, io.EOF) {
		return fleet.Invalid("the upload could not be read: %v", err)
	}
	_, _ = w.Write(receipts)
	return nil
}

// receive takes one frame. It returns io.EOF at the end of the body.
func (u *upload) receive(ctx context.Context, peer *share.Peer, body io.Reader, arrived time.Time) error {
	var head [4]byte
	if _, err := io.ReadFull(body, head[:]); err != nil {
		return err
	}
	size := int64(binary.BigEndian.Uint32(head[:]))
	if size > wire.MaxBatchFrame {
		return fmt.Errorf("a batch has %d bytes, and the limit is %d", size, wire.MaxBatchFrame)
	}
	memory := u.service.uploading.Claim(u.bot.Name, peer)
	var queued *write
	defer func() {
		if queued == nil {
			memory.Release()
			return
		}
		go func() {
			<-queued.done
			memory.Release()
		}()
	}()
	size += int64(len(head))
	data, err := memory.ReadAll(ctx, io.MultiReader(bytes.NewReader(head[:]), body), size)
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
			u.skew, u.zone = arrived.Sub(f.Clock), zoneOfBot(f)
			if u.skew.Abs() < tolerance || f.Clock.IsZero() {
				u.skew = 0
			}
		case *wire.Batch:
			if len(u.items) == wire.MaxUploadBatches {
				return fmt.Errorf("it has more than %d batches", wire.MaxUploadBatches)
			}
			it := u.take(ctx, f)
			u.items, queued = append(u.items, it), it.records
		}
	}
	return nil
}

// take checks a batch and queues its records.
func (u *upload) take(ctx context.Context, b *wire.Batch) *item {
	it := &item{collector: fleet.Clip(b.Collector, 200), gaps: b.Gaps}
	var err error
	if it.journal, err = u.service.streamOf(u.bot.Name, b.Stream); err != nil {
		it.records = failedWrite(err)
		return it
	}
	once := &highWater{u.bot.Name, numbered{digest([]byte(b.Collector)), b.Store ^ u.epoch, b.Number}}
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
		in, packed, used := u.unpack(b, it, buffer)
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
func (u *upload) unpack(b *wire.Batch, it *item, buf []byte) (in *intake, packed, used []byte) {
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
	lines, err := wire.Unpack(b.Records, buf)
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
	in.records, packed, used = make([][]byte, 0, count), b.Records, lines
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

// finish stores the dead letters of each batch whose records are stored, and returns the receipts.
func (u *upload) finish() (receipts []byte) {
	for _, it := range u.items {
		if it.records.wait() != nil {
			it.letters = nil
			continue
		}
		if it.letters != nil {
			it.letters = u.service.bury(it.journal, it.letters)
		}
		if !it.records.repeat {
			u.service.noteGaps(u.bot.Name, it.journal.name, it.collector, it.gaps)
		}
	}
	for _, it := range u.items {
		err, receipt := it.records.err, &wire.Receipt{Outcome: wire.Stored}
		if it.letters != nil {
			err = it.letters.wait()
		}
		if err != nil {
			receipt.Outcome, receipt.Reason = wire.PushedBack, err.Error()
			if fleet.AsProblem(err).Status < http.StatusInternalServerError {
				receipt.Outcome = wire.Refused
			}
		}
		receipts = wire.Append(receipts, receipt)
	}
	return receipts
}
