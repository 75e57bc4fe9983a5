package host

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"github.com/edgectl/edgectl/internal/digest"
	"github.com/edgectl/edgectl/internal/disk"
)

const (
	documentsFolder = "documents"
	documentFormat  = 1
	// copySuffix ends the name of a document's second copy. With that, a bot that has no relay just then loses no collector or rule to one bad block.
	copySuffix = ".copy"
)

type storedDocument struct {
	Format   int    `json:"format"`
	Revision string `json:"revision"`
	Data     []byte `json:"data"`
}

func readDocument(path string) (*storedDocument, error) {
	s, err := disk.ReadJSON[storedDocument](path, documentFormat)
	if err != nil {
		return nil, err
	}
	if isNone := s.Revision == "" && s.Data == nil; !isNone && s.Revision != digest.Short(s.Data) {
		return nil, fmt.Errorf("%s is %w: it does not match its revision", path, disk.ErrDamaged)
	}
	return s, nil
}

func (d *Document) path() string { return filepath.Join(d.host.Dir, documentsFolder, d.name+".json") }

// load reads the document, or else its copy.
func (d *Document) load() error {
	stored, err := readDocument(d.path())
	if err == nil {
		d.stored, d.known = *stored, true
		d.updateCopy()
		return nil
	}
	copied, copyErr := readDocument(d.path() + copySuffix)
	if copyErr != nil {
		return err
	}
	d.host.Log.Warn("a document is restored from its copy", "name", d.name, "error", err)
	d.stored, d.known, d.unsaved = *copied, true, true
	return nil
}

func (d *Document) write(stored storedDocument) error {
	if err := os.MkdirAll(filepath.Dir(d.path()), 0o700); err != nil {
		return err
	}
	if err := disk.WriteJSON(d.path(), &stored); err != nil {
		return err
	}
	d.updateCopy()
	return nil
}

// updateCopy needs no sync and may fail, since the copy is checked before use and made again at each start.
func (d *Document) updateCopy() {
	text, err := os.ReadFile(d.path())
	if copied, _ := os.ReadFile(d.path() + copySuffix); err == nil && !bytes.Equal(text, copied) {
		_ = os.WriteFile(d.path()+copySuffix, text, 0o600)
	}
}
