package client

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// botCopy is one bot's part of a copy, over as many pipes as it takes.
type botCopy struct {
	client  *Client
	request *CopyRequest

	mu sync.Mutex // a sender reports from two goroutines
	*fleet.Copied
	ask wire.Copy
	// moved says that the present attempt has got further, and waiting that the last one broke.
	moved, waiting bool
	// open are the files under way, and what the shared progress holds of each.
	open map[string]fileProgress
}

type fileProgress struct{ done, size, kept int64 }

// run returns only an error that ends the whole copy.
func (b *botCopy) run(ctx context.Context, attempt func(context.Context, *botCopy) error) error {
	b.open = map[string]fileProgress{}
	defer b.wait(false)
	for pace, begun := (pacer{}), false; ; {
		b.moved = false
		err := attempt(ctx, b)
		if b.moved {
			pace.reset()
		}
		if broken, ok := errors.AsType[*transfer.BrokenError](err); ok {
			err = b.client.explainPipe(ctx, broken.Err)
		}
		status := fleet.AsProblem(err).Status
		// A bot that is offline from the start is not waited for.
		begun = begun || b.moved || status != http.StatusServiceUnavailable
		again := err
		if status == http.StatusLocked {
			// The other copy is most likely this one's last pipe, which is about to end.
			again = fleet.Problemf(http.StatusServiceUnavailable, "%v", err)
		}
		b.wait(err != nil)
		if err == nil || !begun || !pace.again(ctx, again) {
			return b.conclude(ctx, err)
		}
	}
}

func (b *botCopy) conclude(ctx context.Context, err error) error {
	switch status := fleet.AsProblem(err).Status; {
	case err == nil && b.Unreadable > 0 && b.request.Delete:
		b.Status, err = fleet.Failed, fmt.Errorf("%d of its files and folders could not be read; the rest were copied, and --delete has left what is extra", b.Unreadable)
	case err == nil && b.Unreadable > 0:
		b.Status, err = fleet.Failed, fmt.Errorf("%d of its files and folders could not be read; the rest were copied", b.Unreadable)
	case err == nil:
		b.Status = fleet.OK
		return nil
	case ctx.Err() != nil:
		b.Status = fleet.Cancelled
		return nil
	case status == http.StatusServiceUnavailable:
		b.Status = fleet.Offline
	case status == http.StatusForbidden, status == http.StatusBadRequest, status == http.StatusConflict:
		b.Status = fleet.Refused
	default:
		b.Status = fleet.Failed
	}
	b.Error = fleet.Clip(err.Error(), fleet.MaxError)
	if shutOut(err) {
		return err
	}
	return nil
}

func (b *botCopy) wait(waiting bool) {
	if waiting && !b.waiting {
		b.request.Progress.Waiting.Add(1)
	} else if !waiting && b.waiting {
		b.request.Progress.Waiting.Add(-1)
	}
	b.waiting = waiting
}

func (b *botCopy) connect(ctx context.Context, service string, query url.Values) (*transfer.Pipe, transport.Stream, func(), error) {
	options := wire.CopyOptions{Mode: b.request.Mode, Owner: b.request.Owner, Delete: b.request.Delete, DryRun: b.request.DryRun}
	if b.Unreadable > 0 && !options.DryRun {
		options.Delete = false // the receiver would not hear again of what an earlier attempt could not read
	}
	b.ask.Options = options
	if service == wire.CopyFromService {
		b.ask.Options.Mode, b.ask.Options.Owner = nil, "" // they are for this machine alone
	}
	if options.DryRun {
		// It has left nothing to go on from.
		b.ask.After, *b.Copied = nil, fleet.Copied{Bot: b.Bot}
	}
	query.Set("path", b.request.Remote)
	stream, release, err := b.client.pipeWith(ctx, b.Bot, service, query, &b.ask)
	if err != nil {
		return nil, nil, nil, err
	}
	pipe := transfer.NewPipe(stream)
	pipe.Options = options
	pipe.OnProgress, pipe.OnBlock, pipe.OnPlaced = b.progress, b.crossed, b.placed
	return pipe, stream, release, nil
}

// push sends its blocks by way of room, unless that is nil.
func (b *botCopy) push(ctx context.Context, source *transfer.Local, room *copyRoom) error {
	query := url.Values{}
	if room != nil {
		query.Set("room", room.ID)
	}
	pipe, stream, release, err := b.connect(ctx, wire.CopyToService, query)
	if err != nil {
		return err
	}
	defer release()
	if room != nil {
		pipe.Pack = room.pack
	}
	return transfer.Send(pipe, source, b.ask.After, func(err error) {
		// The bot then removes its partial file, and ends the pipe. It is not told of local paths.
		if wire.Write(stream, &wire.Problem{Problem: *fleet.AsProblem(errors.New("the sender could not read its file"))}) != nil {
			_ = stream.Close()
		}
	})
}

func (b *botCopy) pull(ctx context.Context, to transfer.Destination[*transfer.Local]) error {
	pipe, stream, release, err := b.connect(ctx, wire.CopyFromService, url.Values{})
	if err != nil {
		return err
	}
	defer release()
	to.Inside = b.ask.Inside
	if err := transfer.Receive(pipe, to, func(error) { _ = stream.Close() }); err != nil {
		return err
	}
	if stream.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, stream) // so that the bot hears of the end, and logs it
	}
	return nil
}

func (b *botCopy) progress(item *wire.Item, done, kept int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance(strings.Join(item.Names, "/"), fileProgress{done, item.Size, kept})
}

func (b *botCopy) crossed(size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.Sent += int64(size)
}

func (b *botCopy) noteChangeLocked(action, name string) {
	if len(b.Changes) == fleet.MaxCopyChanges {
		b.UnlistedChanges++
		return
	}
	b.Changes = append(b.Changes, fleet.CopyChange{Action: action, Name: fleet.Clip(cmp.Or(name, "."), 1024)})
}

func (b *botCopy) advance(name string, now fileProgress) {
	was := b.open[name]
	b.request.Progress.Done.Add(now.done - was.done)
	b.request.Progress.Total.Add(now.size - was.size)
	// A sender runs ahead of what arrives, so only what the receiver kept counts as getting further.
	b.open[name] = now
	if now.kept > was.kept || was.size == 0 {
		b.moved = true
	}
	b.wait(false)
}

func (b *botCopy) placed(f *wire.Placed) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if f.Type == wire.ItemOptions {
		return
	}
	name := strings.Join(f.Names, "/")
	b.Path, b.ask.Inside = f.Path, &f.Inside
	switch f.Type {
	case wire.ItemFolder:
		if b.request.DryRun && !f.Unchanged {
			b.noteChangeLocked("make", name)
		}
		return
	case wire.ItemEnd, wire.ItemDone:
		return
	case wire.ItemRemoved:
		b.Removed++
		b.noteChangeLocked("remove", name)
		return
	case wire.ItemSkipped:
		b.Skipped++
	case wire.ItemFailed:
		b.Unreadable++
	default:
		if name == "" { // it is sent again if only the last word was lost
			b.request.Progress.Files.Add(int64(-b.Files))
			b.Files, b.Unchanged, b.Bytes, b.Resumed, b.SHA256 = 0, 0, 0, 0, hex.EncodeToString(f.SHA256[:])
		}
		if f.Unchanged {
			b.Unchanged++
		} else if b.request.DryRun {
			b.noteChangeLocked("copy", name)
		}
		b.Files, b.Bytes, b.Resumed = b.Files+1, b.Bytes+f.Size, b.Resumed+b.open[name].kept
		b.request.Progress.Files.Add(1)
		b.advance(name, fileProgress{done: f.Size, size: f.Size})
		delete(b.open, name)
	}
	b.ask.After, b.moved = f.Names, !b.request.DryRun
	if f.Reason != "" && len(b.Notes) < fleet.MaxCopyNotes {
		b.Notes = append(b.Notes, fleet.Clip(name+": "+f.Reason, 500))
	}
}
