package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/wire"
)

// Document is a value that the relay keeps current, and that the bot keeps on disk.
type Document struct {
	host    *Host
	name    string
	changed chan struct{}

	// The host's lock guards these.
	stored storedDocument
	status []byte
	// known is false while the bot has no copy, and the relay has yet to send one.
	known bool

	// unsaved is true if stored is not on disk. The host's saving lock guards it, and is held to change stored.
	unsaved bool
}

// Document subscribes to the named document. A part calls it while it registers.
func (h *Host) Document(name string) *Document {
	d := &Document{host: h, name: name, changed: make(chan struct{}, 1)}
	if err := d.load(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		h.Log.Warn("a document will be fetched again", "name", name, "error", err)
		h.Warn("document "+name, fmt.Sprintf("it goes without its %s until the relay sends that again: %v", name, err))
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.documents = append(h.documents, d)
	return d
}

// DocumentNames returns the names of the documents that have been subscribed to.
func (h *Host) DocumentNames() (names []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, d := range h.documents {
		names = append(names, d.name)
	}
	return names
}

// Value returns the document, or nil if the relay has none for this bot.
func (d *Document) Value() (data []byte, revision string) {
	d.host.mu.Lock()
	defer d.host.mu.Unlock()
	return d.stored.Data, d.stored.Revision
}

// Known reports whether Value is the relay's word. If it is not, the bot is new or has
// lost its copy, and nothing may be deleted for not being in it.
func (d *Document) Known() bool {
	d.host.mu.Lock()
	defer d.host.mu.Unlock()
	return d.known
}

// Changed is signalled when Value has changed.
func (d *Document) Changed() <-chan struct{} { return d.changed }

// Keep calls sync until ctx ends: at once, after each change, and after a pause that grows for
// as long as sync reports that it is not done. sync is called only while there is a link and the
// document is Known, so that a bot which has lost it does not take it for an empty one.
func (d *Document) Keep(ctx context.Context, sync func(link *Link, data []byte) (done bool)) {
	pauses := await.Backoff{First: time.Second, Longest: time.Minute, Growth: 1.6, Jitter: 0.5}
	for {
		link, err := d.host.Linked(ctx)
		if err != nil {
			return
		}
		known := d.Known()
		data, _ := d.Value()
		var retry <-chan time.Time
		if !known || sync(link, data) {
			pauses.Reset()
		} else {
			retry = time.After(pauses.Next())
		}
		select {
		case <-ctx.Done():
			return
		case <-d.Changed():
		case <-retry:
		}
	}
}

// Report tells the relay how the bot is getting on with the document: now if it is news, and on each new link.
func (d *Document) Report(status []byte) {
	d.host.mu.Lock()
	defer d.host.mu.Unlock()
	if !bytes.Equal(status, d.status) {
		d.status = status
		d.tell()
	}
}

func (d *Document) tell() {
	revision := d.stored.Revision
	if !d.known {
		revision = wire.UnknownRevision
	}
	if link := d.host.link; link != nil {
		link.Frames.Send(&wire.Holding{Name: d.name, Revision: revision, Status: d.status})
	}
}

// Receive takes a document from the link. One that cannot be written is still used.
func (h *Host) Receive(f *wire.Document) {
	h.mu.Lock()
	all := h.documents
	h.mu.Unlock()
	i := slices.IndexFunc(all, func(d *Document) bool { return d.name == f.Name })
	if i < 0 {
		return
	}
	d := all[i]
	h.saving.Lock()
	defer h.saving.Unlock()
	stored := storedDocument{documentFormat, f.Revision, f.Data}
	err := d.write(stored)
	h.Warn("document "+f.Name, "")

	h.mu.Lock()
	defer h.mu.Unlock()
	d.stored, d.known, d.unsaved = stored, true, err != nil
	d.tell()
	select {
	case d.changed <- struct{}{}:
	default:
	}
}

// SaveDocuments writes those, and the labels, that could not be written when they came.
func (h *Host) SaveDocuments() error {
	h.saving.Lock()
	defer h.saving.Unlock()
	h.mu.Lock()
	all := h.documents
	h.mu.Unlock()
	for _, d := range all {
		if !d.unsaved {
			continue
		}
		if err := d.write(d.stored); err != nil {
			return err
		}
		d.unsaved = false
	}
	return h.saveLabelsLocked()
}
