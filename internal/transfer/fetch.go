package transfer

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// stall is how long the relay may send nothing. Its first answer may wait for a turn, a delta or a list of chunks.
	stall = 3 * time.Minute
	// requestBytes is how many bytes of files one request is for, unless one file has more. It bounds their lists of chunks.
	requestBytes = 256 << 20
)

// ErrMismatch means that what the relay sent is not the file that was asked for.
var ErrMismatch = errors.New("the file is not the one that was asked for: it was altered or cut short")

// Wanted is a file to fetch.
type Wanted struct {
	fleet.Content
	// Name is one plain name in the staging folder. By default it is the digest.
	Name string
	// OpenOld, if set, opens a file that may hold much of this one. If it fails, the whole file is fetched.
	OpenOld func() (*os.File, error)
}

// Fetch brings files from the relay into a staging folder.
type Fetch struct {
	Relay http.RoundTripper
	// Scope says what the files are for, such as deploy:NAME.
	Scope string
	Into  *os.Root
	// Mode is the permissions of the files. By default they are private.
	Mode fs.FileMode
	// OnProgress, if set, is told how many of the files' bytes are in the folder.
	OnProgress func(done, total int64)
	// OnBlock, if set, is told the size of each piece that comes from the relay, as it crossed.
	OnBlock func(size int)
}

// fetcher is one run of a Fetch.
type fetcher struct {
	*Fetch
	syncer partial.Syncer
	// finished are whole, and wait to share a sync.
	finished      []*partial.File
	finishedBytes int64
	done, total   int64
	block         []byte
}

// Run leaves each file in the folder: whole, verified and synced. After a failure, another Run goes on from where
// this one stopped. A refusal by the relay is a *fleet.Problem, and a failure of the connection a *BrokenError.
func (f *Fetch) Run(ctx context.Context, files []Wanted) error {
	r := &fetcher{Fetch: f}
	plans, err := r.lacking(ctx, files)
	for err == nil && len(plans) > 0 {
		count := requestSize(plans)
		var again []*plan
		again, err = r.request(ctx, plans[:count])
		plans = append(plans[count:], again...)
	}
	// What has arrived whole is kept, even after a break. The folder is synced for what an earlier run left in it.
	return cmp.Or(r.commit(), err, partial.SyncFolder(f.Into))
}

// lacking returns a plan for each file that is not in the folder yet.
func (r *fetcher) lacking(ctx context.Context, files []Wanted) (plans []*plan, err error) {
	named := make(map[string]fleet.Content, len(files))
	for _, file := range files {
		p := &plan{Wanted: file}
		if p.content, err = toWire(file.Content); err != nil {
			return nil, err
		}
		p.Name = cmp.Or(file.Name, file.SHA256)
		if p.Name == "." || p.Name != filepath.Base(p.Name) || !filepath.IsLocal(p.Name) || partial.IsName(p.Name) {
			return nil, fmt.Errorf("%q cannot be the name of a staged file", fleet.Clip(p.Name, 200))
		}
		if other, isNamed := named[p.Name]; isNamed && other != file.Content {
			return nil, fmt.Errorf("two files are to be staged as %q", p.Name)
		} else if isNamed {
			continue
		}
		named[p.Name] = file.Content
		r.total += file.Size
		if r.isThere(p) {
			r.done += file.Size
		} else {
			plans = append(plans, p)
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	r.advance(0)
	return plans, nil
}

func (r *fetcher) isThere(p *plan) bool {
	info, err := r.Into.Lstat(p.Name)
	if err != nil || !info.Mode().IsRegular() || info.Size() != p.Size {
		return false
	}
	f, err := r.Into.Open(p.Name)
	if err != nil {
		return false
	}
	defer f.Close()
	digest, err := digestOf(f, p.Size, &r.block)
	return err == nil && sum(digest) == p.content.SHA256
}

// requestSize returns how many of the files go in the next request.
func requestSize(plans []*plan) int {
	var size int64
	for i, p := range plans {
		size += p.Size
		if i == wire.MaxAsks || i > 0 && size > requestBytes {
			return i
		}
	}
	return len(plans)
}

func (r *fetcher) advance(size int64) {
	r.done += size
	if r.OnProgress != nil {
		r.OnProgress(r.done, r.total)
	}
}

// request fetches some files. It returns those that must be fetched afresh, since what this machine had of them was wrong.
func (r *fetcher) request(ctx context.Context, plans []*plan) (again []*plan, err error) {
	if err := r.prepare(ctx, plans); err != nil {
		return nil, err
	}
	asks := make([]*wire.ContentAsk, len(plans))
	for i, p := range plans {
		asks[i] = p.ask()
	}
	answer, hangUp, err := r.ask(ctx, asks)
	if err != nil {
		return nil, err
	}
	defer hangUp()
	for _, p := range plans {
		before := r.done
		err := r.file(ctx, answer, p)
		if errors.Is(err, errWrongDigest) && p.usesLocalBytes() {
			again = append(again, &plan{Wanted: Wanted{Content: p.Content, Name: p.Name}, content: p.content})
			r.done = before
		} else if err != nil {
			return nil, err
		}
		p.pieces = nil
	}
	return again, nil
}

// ask sends a request, and returns the pipe of its answer.
func (r *fetcher) ask(ctx context.Context, asks []*wire.ContentAsk) (answer *Pipe, hangUp func(), err error) {
	var request []byte
	var size int64
	for _, ask := range asks {
		request = wire.Append(request, ask)
		size += answerSize(ask)
	}
	ctx = transport.WithBulkSize(ctx, size)
	body, err := patientRequest(ctx, r.Relay, http.MethodPost, wire.FetchPath+"?scope="+url.QueryEscape(r.Scope), bytes.NewReader(request))
	if err != nil {
		return nil, nil, err
	}
	return newPipe(body, nil, wire.ContentKinds), func() { _ = body.Close() }, nil
}

// answerSize estimates the answer to an ask, before compression.
func answerSize(ask *wire.ContentAsk) (size int64) {
	if ask.WantsChunks {
		const bytesPerChunk = 12
		return (ask.Size >> chunkBits(ask.Size)) * bytesPerChunk
	}
	for _, part := range ask.Spans {
		size += part.End - part.Start
	}
	return size
}

// answered returns the next frame of an answer. One that makes no sense is not the file.
func answered[F wire.Frame](answer *Pipe) (F, error) {
	frame, err := Expect[F](answer)
	if errors.Is(err, errOrder) || errors.Is(err, wire.ErrMalformed) {
		return frame, ErrMismatch
	}
	return frame, err
}

// errWrongDigest is the ErrMismatch of a file whose answer was read to its end, so that the next file's can follow.
var errWrongDigest = fmt.Errorf("%w", ErrMismatch)

// file puts one file together, and leaves it with those that are finished.
func (r *fetcher) file(ctx context.Context, answer *Pipe, p *plan) error {
	f, err := partial.Open(r.Into, p.Name)
	if err != nil {
		return err
	}
	err = r.fill(ctx, answer, p, f)
	if err == nil {
		mode := cmp.Or(r.Mode, 0o600)
		err = f.Finish(partial.Rights{Mode: &mode}, mode, time.Time{})
	}
	if err != nil {
		if errors.Is(err, ErrMismatch) || p.Size <= blockSize {
			f.Discard()
		}
		_ = f.Close()
		return err
	}
	r.finished = append(r.finished, f)
	r.finishedBytes += p.Size
	if len(r.finished) >= window() || r.finishedBytes >= batchSize {
		return r.commit()
	}
	return nil
}

func (r *fetcher) fill(ctx context.Context, answer *Pipe, p *plan, f *partial.File) (err error) {
	in := &fileReader{file: f, item: &wire.Item{Size: p.Size}, digest: sha256.New()}
	if f.Size() > 0 || p.kept > 0 {
		if err := in.endAt(p.kept); err != nil {
			return err
		}
		if in.digest, err = digestOf(f, p.kept, &r.block); err != nil {
			return err
		}
		r.advance(p.kept)
	}
	add := func(data []byte) error {
		r.advance(int64(len(data)))
		return cmp.Or(in.addSparse(data), ctx.Err())
	}
	old := p.openOld()
	defer old.Close()
	for _, piece := range p.pieces {
		if piece.isOld {
			err = eachBlock(old, span{piece.oldStart, piece.oldStart + piece.size()}, &r.block, add)
		} else {
			err = r.receive(answer, piece.size(), add)
		}
		if err != nil {
			return err
		}
	}
	if sum(in.digest) != p.content.SHA256 {
		return errWrongDigest
	}
	return nil
}

// receive takes the blocks that hold size bytes.
func (r *fetcher) receive(answer *Pipe, size int64, add func([]byte) error) error {
	for size > 0 {
		block, err := answered[*wire.PackedBlock](answer)
		if err != nil {
			return err
		}
		data, err := unpackBlock(block.Data, &r.block)
		if err != nil || int64(len(data)) > size {
			return ErrMismatch
		}
		r.crossed(len(block.Data))
		if err := add(data); err != nil {
			return err
		}
		size -= int64(len(data))
	}
	return nil
}

func (r *fetcher) crossed(size int) {
	if r.OnBlock != nil {
		r.OnBlock(size)
	}
}

// addSparse is add, but leaves a hole for a long run of zeros.
func (in *fileReader) addSparse(data []byte) error {
	if len(data) < tinyFile || data[0] != 0 || !bytes.Equal(data[1:], data[:len(data)-1]) {
		return in.add(data)
	}
	in.digest.Write(data)
	return in.endAt(in.at + int64(len(data)))
}

func (r *fetcher) commit() error {
	_, err := r.syncer.Commit(r.finished, nil)
	for _, f := range r.finished {
		_ = f.Close()
	}
	r.finished, r.finishedBytes = nil, 0
	return err
}

// patientRequest is release.Request, but gives up on a relay that stalls. Any error but a refusal is a *BrokenError.
func patientRequest(ctx context.Context, relay http.RoundTripper, method, path string, body io.Reader) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	stalled := time.AfterFunc(stall, cancel)
	defer stalled.Stop()
	answer, err := release.Request(ctx, relay, method, path, body)
	if err == nil {
		return &patientBody{answer, stalled, cancel}, nil
	}
	cancel()
	if _, isRefusal := errors.AsType[*fleet.Problem](err); isRefusal {
		return nil, err
	}
	return nil, &BrokenError{err}
}

type patientBody struct {
	body    io.ReadCloser
	stalled *time.Timer
	cancel  context.CancelFunc
}

// Read counts only the time that it waits, and not what the disk takes in between.
func (b *patientBody) Read(into []byte) (int, error) {
	b.stalled.Reset(stall)
	defer b.stalled.Stop()
	return b.body.Read(into)
}

func (b *patientBody) Close() error {
	defer b.cancel()
	return b.body.Close()
}
