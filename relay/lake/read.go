package lake

import (
	"context"
	"errors"
	"runtime"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/panics"
)

// A scan always has one row group in hand. It reads one more ahead for each core, up to maxAhead, while there are places in aheadPlaces.
const maxAhead = 16

// aheadPlaces bounds the memory of all reading ahead. It has room for several scans, since one whose caller has stalled keeps its places.
var aheadPlaces = semaphore.NewWeighted(int64(min(4*runtime.GOMAXPROCS(0), 2*maxAhead)))

// filePart is the rows of a file that have some numbers. seqs narrows as they are yielded, so that a scan can go on in a file that replaces this one.
type filePart struct {
	*file
	seqs span
}

// fromLake yields the relay's own records with these numbers and, with others, all that the stream never had or a restore took from it.
func (sc *scan) fromLake(seqs span, others bool) error {
	files, err := sc.lake.reconcile(sc.ctx, sc.stream, sc.times)
	if err != nil {
		return err
	}
	if sc.expectFaults != nil {
		sc.expectFaults(slices.DeleteFunc(slices.Clone(files), func(f *file) bool { return !sc.lake.isFaulty(f) || !f.Times.meets(sc.times) }))
	}
	var parts []*filePart
	for _, f := range files {
		if sc.only != nil && sc.lake.erasedIn(f.epoch, sc.only).count(f.Seqs) == 0 {
			continue
		}
		own, foreign := sc.lake.divide(f.epoch)
		parts = append(parts, &filePart{f, own.within(seqs)})
		if others {
			parts = append(parts, &filePart{f, foreign})
		}
	}
	parts = slices.DeleteFunc(parts, sc.skips)
	if len(parts) == 0 {
		return nil
	}
	if sc.limit > 0 {
		slices.Reverse(parts)
	}
	// Any column with one of the wanted records in it was stored before the files were listed.
	known, err := sc.lake.readColumns(sc.ctx)
	if err != nil {
		return err
	}
	sc.spelling.seeColumns(known)
	for err = objects.ErrReplaced; errors.Is(err, objects.ErrReplaced); {
		err = sc.fromParts(parts, known)
	}
	return err
}

func (sc *scan) skips(p *filePart) bool { return !p.Times.meets(sc.times) || !p.Seqs.meets(p.seqs) }

// fromParts reads what can be read of some files, and notes those of which that is not all.
func (sc *scan) fromParts(parts []*filePart, known *columns) error {
	ctx, cancel := context.WithCancel(sc.ctx)
	q := &readQueue{scan: sc, ctx: ctx, ahead: min(runtime.GOMAXPROCS(0), maxAhead)}
	defer q.discard()
	defer cancel()
	for _, p := range parts {
		if sc.skips(p) {
			continue
		}
		if err := q.addPart(p, known); err != nil {
			return err
		}
	}
	return q.yieldAll()
}

// readQueue has row groups read on several cores, and yields their records in order.
// Nothing that a read finds counts until its turn, since by then the scan's times may have narrowed.
type readQueue struct {
	scan  *scan
	ctx   context.Context
	ahead int
	// reads are in the scan's order. All but one have a place in aheadPlaces.
	reads []*queuedRead
	idle  []*groupReader
	// hasYielded is set once a read has had its turn.
	hasYielded bool
}

// queuedRead is a row group that is being read.
type queuedRead struct {
	part   *filePart
	file   *sharedFile
	group  int
	reader *groupReader
	// err is set, and the reader is done, when done is closed.
	err  error
	done chan struct{}
}

// sharedFile is closed by its last user. Only the scan's own goroutine counts them.
type sharedFile struct {
	*opened
	users int
}

func (f *sharedFile) release() {
	f.users--
	if f.users == 0 {
		_ = f.Close()
	}
}

func (q *readQueue) addPart(p *filePart, known *columns) error {
	sc := q.scan
	o, err := sc.lake.open(q.ctx, p.Name)
	if err != nil {
		return q.noteFailure(p, err)
	}
	f := &sharedFile{o, 1}
	defer f.release()
	if now := sc.lake.catalog.get(p.Name); now != nil && sc.lake.isFaulty(now) {
		if err := q.noteFailure(p, errUnreadable); err != nil {
			return err
		}
	}
	l := sc.choose(f.Columns, known)
	for n := range f.Groups {
		group := n
		if sc.limit > 0 {
			group = len(f.Groups) - 1 - n
		}
		if !bounds(f.File, group, fleet.FieldSeq).meets(p.seqs) || !bounds(f.File, group, fleet.FieldTime).meets(sc.times) {
			continue
		}
		if err := q.makeRoom(); err != nil {
			return err
		}
		q.start(&queuedRead{part: p, file: f, group: group, reader: q.idleReader(), done: make(chan struct{})}, l)
		if sc.limit > 0 && !q.hasYielded {
			// The newest row group often has all that a limit asks for.
			if err := q.yieldOldest(); err != nil {
				return err
			}
		}
	}
	return nil
}

// noteFailure notes a file that is harmed, and returns any other failure to open one. The reads before it may yet make it unwanted.
func (q *readQueue) noteFailure(p *filePart, failure error) error {
	sc := q.scan
	if err := q.yieldAll(); err != nil || !p.Times.meets(sc.times) {
		return err
	}
	if !errors.Is(failure, errUnreadable) {
		return failure
	}
	// One that has left the catalog was past its retention.
	if now := sc.lake.catalog.get(p.Name); now != nil && sc.lake.isFaulty(now) {
		sc.unread[p.Name] = now.Harm
	}
	return nil
}

// makeRoom yields until one more read may be queued. It never waits for another scan.
func (q *readQueue) makeRoom() error {
	for len(q.reads) > 0 {
		if len(q.reads) <= q.ahead && aheadPlaces.TryAcquire(1) {
			return nil
		}
		if err := q.yieldOldest(); err != nil {
			return err
		}
	}
	return nil
}

func (q *readQueue) idleReader() *groupReader {
	if len(q.idle) == 0 {
		return q.scan.newGroupReader(q.ctx)
	}
	reader := q.idle[len(q.idle)-1]
	q.idle = q.idle[:len(q.idle)-1]
	return reader
}

func (q *readQueue) start(read *queuedRead, l *layout) {
	read.file.users++
	q.reads = append(q.reads, read)
	wanted := q.scan.wanted(read.part.epoch, read.part.seqs)
	go func() {
		defer close(read.done)
		// The HTTP server would catch a panic only on the request's own goroutine.
		read.err = panics.Call(func() error { return read.reader.read(read.file.opened, read.group, l, wanted) })
	}()
}

func (q *readQueue) yieldAll() error {
	for len(q.reads) > 0 {
		if err := q.yieldOldest(); err != nil {
			return err
		}
	}
	return nil
}

// yieldOldest waits for the first read, and gives the scan what it found.
func (q *readQueue) yieldOldest() error {
	sc, read := q.scan, q.reads[0]
	defer q.dropOldest()
	q.hasYielded = true
	p := read.part
	<-read.done
	if !bounds(read.file.File, read.group, fleet.FieldTime).meets(sc.times) {
		return nil
	}
	sc.epoch = p.epoch
	whole, err := sc.yieldGroup(read.reader, read.err)
	if err == nil && !whole && sc.unread[p.Name] == "" {
		sc.unread[p.Name] = fleet.LakeDamaged
		err = sc.lake.examine(sc.ctx, p.Name, true)
	}
	if err != nil {
		return err
	}
	within := bounds(read.file.File, read.group, fleet.FieldSeq)
	if sc.limit > 0 {
		p.seqs.greatest = within.least - 1
	} else {
		p.seqs.least = within.greatest + 1
	}
	return nil
}

func (q *readQueue) dropOldest() {
	read := q.reads[0]
	<-read.done
	read.file.release()
	q.idle = append(q.idle, read.reader)
	q.reads = slices.Delete(q.reads, 0, 1)
	if len(q.reads) > 0 {
		aheadPlaces.Release(1)
	}
}

// discard waits for the reads that are left, whose context has ended.
func (q *readQueue) discard() {
	for len(q.reads) > 0 {
		q.dropOldest()
	}
}
