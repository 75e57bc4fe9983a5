package transfer

import (
	"io"
	"os"

	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/wire"
)

// pending is an item that the receiver has not answered yet.
type pending struct {
	wire.Placed
	// isWanted says that its content has been asked for, and has not come.
	isWanted bool
	// parent is the folder that it is in, which place holds open. Both are nil if it puts nothing there.
	parent *os.Root
	place  io.Closer
	// file is whole, and is to be put in place. made says that the item is a new folder.
	file *partial.File
	made bool
}

func (p *pending) close() {
	if p.file != nil {
		_ = p.file.Close()
	}
	if p.place != nil {
		_ = p.place.Close()
	}
}

// drop closes an item that will not be put in place.
func (p *pending) drop() {
	if p.file != nil {
		p.file.Discard()
	}
	p.close()
}

// batchSize is how many bytes of files are a batch, however few they are.
const batchSize = 8 << 20

// committer makes items durable and answers them, in order. What arrives during one sync shares the next.
type committer struct {
	pipe *Pipe
	// batch is the receiver's, which adds to it while more items are at hand. On a fast disk
	// a sync is over before many more have come, and would otherwise be shared by few.
	batch      []*pending
	batchBytes int64
	batchItems int

	queue  chan []*pending
	syncer partial.Syncer
	// lastParent is that of the last item which was there already.
	lastParent *os.Root
	// failure may be read once done is closed.
	failure error
	done    chan struct{}
}

// startCommitter calls abort if it fails, since the receiver may be waiting for a sender that waits for it.
func startCommitter(p *Pipe, abort func(error)) *committer {
	c := &committer{pipe: p, batchItems: window() / 4, queue: make(chan []*pending, 3), done: make(chan struct{})}
	go func() {
		defer close(c.done)
		for batch := range c.queue {
			for range len(c.queue) {
				batch = append(batch, <-c.queue...)
			}
			if c.failure != nil {
				for _, item := range batch {
					item.drop()
				}
				continue
			}
			c.failure = c.commit(batch)
			if c.failure != nil {
				p.end(abort, asProblem(c.failure))
			}
		}
	}()
	return c
}

func (c *committer) add(p *pending) {
	c.batch = append(c.batch, p)
	c.batchBytes += p.Size
	if len(c.batch) >= c.batchItems || c.batchBytes >= batchSize {
		c.handOver()
	}
}

// handOver starts on the batch, though it is not full.
func (c *committer) handOver() {
	if len(c.batch) > 0 {
		c.queue <- c.batch
		c.batch, c.batchBytes = nil, 0
	}
}

// stop waits until all that was added has been dealt with.
func (c *committer) stop() error {
	c.handOver()
	close(c.queue)
	<-c.done
	return c.failure
}

func (c *committer) commit(batch []*pending) error {
	var files []*partial.File
	var folders []*os.Root
	for _, p := range batch {
		switch {
		case p.file != nil:
			files = append(files, p.file)
		case p.made:
			folders = append(folders, p.parent)
		case p.parent != nil && p.parent != c.lastParent && !c.pipe.Options.DryRun:
			// A copy that was killed may have put it there, and not synced its name.
			c.lastParent = p.parent
			if !c.syncer.IsSynced(p.parent) {
				folders = append(folders, p.parent)
			}
		}
	}
	placed, err := c.syncer.Commit(files, folders)
	for _, p := range batch {
		p.close()
	}
	for _, p := range batch {
		if err != nil && placed == 0 {
			break
		}
		if p.file != nil {
			placed--
		}
		c.pipe.answer(&p.Placed)
	}
	_ = c.pipe.flush() // if the sender has gone, the next read says why
	return err
}

func (p *Pipe) answer(placed *wire.Placed) {
	p.placed(placed)
	_ = p.write(placed) // if the sender has gone, the next read says why
}
