package host

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	documentsFolder = "documents"
	documentFormat  = 1
)

// Document is a value that the relay keeps current, and that the bot keeps on disk.
type Document struct {
	host    *Host
	name    string
	changed chan struct{}
	stored  storedDocument // guarded by the host's lock, as is status
	status  []byte
}

type storedDocument struct {
	Format   int    `json:"format"`
	Revision string `json:"revision"`
	Data     []byte `json:"data"`
}

// Document subscribes to the named document. A part calls it while it registers.
func (h *Host) Document(name string) *Document {
	d := &Document{host: h, name: name, changed: make(chan struct{}, 1)}
	if stored, err := disk.ReadJSON[storedDocument](d.path(), documentFormat); err == nil {
		d.stored = *stored
	} else if !errors.Is(err, fs.ErrNotExist) {
		h.Log.Warn("a document will be fetched again", "name", name, "error", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.documents == nil {
		h.documents = map[string]*Document{}
	}
	h.documents[name] = d
	return d
}

func (d *Document) path() string { return filepath.Join(d.host.Dir, documentsFolder, d.name+".json") }

// Value returns the document, or nil if the relay has none for this bot.
func (d *Document) Value() (data []byte, revision string) {
	d.host.mu.Lock()
	defer d.host.mu.Unlock()
	return d.stored.Data, d.stored.Revision
}

// Changed is signalled when Value has changed.
func (d *Document) Changed() <-chan struct{} { return d.changed }

// Keep calls sync until ctx ends: at once, after each change, and after a pause that grows for
// as long as sync reports that it is not done. sync is called only while there is a link, so that
// a bot which has lost its document does not take it for an empty one while it is alone.
func (d *Document) Keep(ctx context.Context, sync func(link *Link, data []byte) (done bool)) {
	pauses := await.Backoff{First: time.Second, Longest: time.Minute, Growth: 1.6, Jitter: 0.5}
	for {
		link, err := d.host.Linked(ctx)
		if err != nil {
			return
		}
		data, _ := d.Value()
		var retry <-chan time.Time
		if sync(link, data) {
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
	if link := d.host.link; link != nil {
		link.Frames.Send(&wire.Holding{Name: d.name, Revision: d.stored.Revision, Status: d.status})
	}
}

// Receive takes a document from the link. One that cannot be written is still used.
func (h *Host) Receive(f *wire.Document) {
	h.mu.Lock()
	d := h.documents[f.Name]
	h.mu.Unlock()
	if d == nil {
		return
	}
	stored, warning := storedDocument{documentFormat, f.Revision, f.Data}, ""
	err := os.MkdirAll(filepath.Dir(d.path()), 0o700)
	if err == nil {
		err = disk.WriteJSON(d.path(), &stored)
	}
	if err != nil {
		warning = "it will not remember its " + f.Name + " over a restart: " + err.Error()
	}
	h.Warn("document "+f.Name, warning)

	h.mu.Lock()
	defer h.mu.Unlock()
	d.stored = stored
	d.tell()
	select {
	case d.changed <- struct{}{}:
	default:
	}
}
