// Package witness owns the bot's copy of the relay's revocations. The bot cannot read or forge them.
// It only hands them back, so that a relay which was restored or damaged lets nobody in again.
package witness

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/revocation"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// fileName ends in its format.
	fileName = "revocations.1"
	// A record is a serial, an admission, a signature and their CRC-32. All have one size, so damage to one costs no other.
	checkedSize = 8 + 32 + 64
	recordSize  = checkedSize + crc32.Size
)

// Witness is used by one link at a time.
type Witness struct {
	path string
	log  *slog.Logger
	list revocation.List
	// records is how many the file has. It is 0 if the file must be written afresh.
	records int
}

// Open reads what is whole of the revocations in a bot's folder. The relay sends the others again.
func Open(dir string, log *slog.Logger) *Witness {
	w := &Witness{path: filepath.Join(dir, fileName), log: log, list: revocation.List{Keep: revocation.Window}}
	data, err := os.ReadFile(w.path)
	if errors.Is(err, fs.ErrNotExist) {
		return w
	}
	items, whole := decode(data)
	w.list.Add(items)
	if err != nil || !whole {
		log.Warn("a file is damaged, and the relay will fill it again", "file", w.path)
		return w
	}
	w.records = len(items)
	return w
}

// Summary returns the frame with which a link begins.
func (w *Witness) Summary() wire.Frame {
	summary := w.list.Summary(w.list.Last())
	return &summary
}

// HandBack answers the relay's question.
func (w *Witness) HandBack(asked *wire.AskRevocations) wire.Frame {
	return &wire.Revocations{Items: w.list.Page(asked.After)}
}

// Keep stores what the relay has sent, and returns the answer. What cannot be written is still kept in memory.
func (w *Witness) Keep(sent *wire.Revocations) wire.Frame {
	added := w.list.Lacking(sent.Items)
	w.list.Add(added)
	if err := w.write(added); err != nil {
		w.records = 0
		w.log.Warn("the relay's revocations will not be remembered over a restart", "error", err)
	}
	return w.Summary()
}

// write appends where it can, to spare a flash card.
func (w *Witness) write(added []wire.Revocation) error {
	if w.records == 0 || w.records > 2*revocation.Window {
		w.records = len(w.list.All())
		return disk.Write(w.path, encode(w.list.All()), 0o600)
	}
	f, err := os.OpenFile(w.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	w.records += len(added)
	_, err = f.Write(encode(added))
	return errors.Join(err, f.Sync(), f.Close())
}

func encode(items []wire.Revocation) []byte {
	data := make([]byte, 0, len(items)*recordSize)
	for i := range items {
		data = binary.BigEndian.AppendUint64(data, items[i].Serial)
		data = append(data, items[i].Admission[:]...)
		data = append(data, items[i].Signature[:]...)
		data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data[len(data)-checkedSize:]))
	}
	return data
}

func decode(data []byte) (items []wire.Revocation, whole bool) {
	for record := range slices.Chunk(data, recordSize) {
		if len(record) < recordSize || crc32.ChecksumIEEE(record[:checkedSize]) != binary.BigEndian.Uint32(record[checkedSize:]) {
			continue
		}
		items = append(items, wire.Revocation{
			Serial: binary.BigEndian.Uint64(record), Admission: [32]byte(record[8:40]), Signature: [64]byte(record[40:checkedSize]),
		})
	}
	return items, len(items)*recordSize == len(data)
}
