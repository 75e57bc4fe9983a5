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

// committer makes items durable and answers them, in order. What arrives during one sync shares the next.
type committer struct {
	pipe   *Pipe
	queue  chan *pending
	syncer partial.Syncer
	// lastParent is that of the last item which was there already.
	lastParent *os.Root
	// failure may be read once done is closed.
	failure error
	done    chan struct{}
}

// startCommitter calls abort if it fails, since the receiver may be waiting for a sender that waits for it.
func startCommitter(p *Pipe, abort func(error)) *committer {
	c := &committer{pipe: p, queue: make(chan *pending, window()/2), done: make(chan struct{})}
	go func() {
		defer close(c.done)
		for first := range c.queue {
			if c.failure != nil {
				first.drop()
				continue
			}
			batch := []*pending{first}
			for range len(c.queue) {
				batch = append(batch, <-c.queue)
			}
			c.failure = c.commit(batch)
			if c.failure != nil {
				p.end(abort, asProblem(c.failure))
			}
		}
	}()
	return c
}

// stop waits until all that was queued has been dealt with.
func (c *committer) stop() error {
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
