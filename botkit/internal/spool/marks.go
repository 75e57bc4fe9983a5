package spool

import (
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/edgectl/edgectl/internal/wire"
)

const marksFile = "marks"

// marks say how far a lane has been written and delivered, and where its source was, apart from the files that do so
// themselves. When one of those is damaged, they show what is gone, and keep what the relay has from being collected again.
// They are never ahead of those files and are not synced, so they cost no wait. A lane can do without them.
//
// The file is only added to, and starts again with each segment.
type marks struct {
	mu sync.Mutex
	// file is nil if it could not be opened.
	file      *os.File
	size      int64
	delivered cursor
}

// mark is a step that has been written, or else the cursor of a delivery.
type mark struct {
	Delivered bool
	step
}

func (m *mark) Fields(c *wire.Codec) {
	c.Bool(&m.Delivered)
	m.step.Fields(c)
}

// open returns the steps that can be read, and whether that is all of them.
func (m *marks) open(dir string) (written steps, intact bool) {
	var err error
	if m.file, err = os.OpenFile(filepath.Join(dir, marksFile), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, false
	}
	size, _ := m.file.Seek(0, io.SeekEnd) // then nothing is read
	for {
		var next mark
		end, err := unseal(m.file, m.size, size, &next)
		if err != nil {
			return written, m.size == size
		}
		m.size = end
		if next.Delivered {
			m.delivered = next.cursor
		} else {
			written = append(written, next.step)
		}
	}
}

// restart replaces the steps.
func (m *marks) restart(written steps) {
	m.mu.Lock()
	defer m.mu.Unlock()
	data := seal(&mark{true, step{cursor: m.delivered}})
	for _, s := range written {
		data = append(data, seal(&mark{step: s})...)
	}
	if m.file.Truncate(0) == nil {
		m.size = 0
		m.appendLocked(data)
	}
}

func (m *marks) noteWritten(s step) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.appendLocked(seal(&mark{step: s}))
}

func (m *marks) noteDelivered(k cursor) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.delivered = k
	m.appendLocked(seal(&mark{true, step{cursor: k}}))
}

func (m *marks) appendLocked(data []byte) {
	if _, err := m.file.WriteAt(data, m.size); err == nil {
		m.size += int64(len(data))
	}
}
