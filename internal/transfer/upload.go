package transfer

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// UploadFile is a file for a relay to keep.
type UploadFile struct {
	fleet.Content
	// Name is what errors call it.
	Name string
	// Open is called only if the file is sent. Files are opened in their order, one at a time.
	Open func() (io.ReadCloser, error)
}

// WriteUpload writes files one after another, and waits for no answer. It tells progress of the bytes of files as they leave.
// A failure of w is a *BrokenError.
func WriteUpload(w io.Writer, files []UploadFile, progress func(size int64)) error {
	p := newPipe(nil, w, wire.ContentKinds)
	var packer Packer
	for _, file := range files {
		err := writeFile(p, &packer, file, progress)
		if isBroken(err) {
			return err
		} else if err != nil {
			return fmt.Errorf("%s: %w", file.Name, err)
		}
	}
	return p.flush()
}

func writeFile(p *Pipe, packer *Packer, file UploadFile, progress func(size int64)) error {
	head, err := toWire(file.Content)
	if err != nil {
		return err
	}
	source, err := file.Open()
	if err != nil {
		return err
	}
	defer source.Close()
	packer.Begin(io.LimitReader(source, file.Size+1))
	if err := p.write(&head); err != nil {
		return err
	}
	for sent := int64(0); ; sent = packer.size {
		block, err := packer.Block()
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		// The last block is held back if the file is wrong, so that this end is the one to say so.
		isLast := packer.size >= file.Size || packer.size-sent < blockSize
		if isLast && packer.Content() != file.Content {
			return errors.New("it changed while it was being uploaded; try again")
		}
		if block == nil {
			return nil
		}
		if err := p.write(&wire.PackedBlock{Data: block}); err != nil {
			return err
		}
		progress(packer.size - sent)
	}
}

// UploadReader takes what WriteUpload wrote. A failure of the stream is a *BrokenError.
type UploadReader struct {
	pipe   *Pipe
	file   wire.Content
	digest hash.Hash
	left   int64
	block  []byte
}

// NewUploadReader returns a reader of the files in r.
func NewUploadReader(r io.Reader) *UploadReader {
	return &UploadReader{pipe: newPipe(r, nil, wire.ContentKinds)}
}

// uploadFailure tells a break from nonsense.
func uploadFailure(err error) error {
	if errors.Is(err, io.EOF) {
		return errHungUp // or it would pass for the end of a file
	}
	if isBroken(err) && !errors.Is(err, wire.ErrMalformed) {
		return err
	}
	return fleet.Invalid("the body is not an upload of files")
}

// Next starts on the next file, or returns io.EOF. All the blocks of the last must have been taken.
func (u *UploadReader) Next() (fleet.Content, error) {
	head, err := Expect[*wire.Content](u.pipe)
	if errors.Is(err, io.EOF) {
		return fleet.Content{}, io.EOF
	} else if err != nil {
		return fleet.Content{}, uploadFailure(err)
	}
	u.file, u.digest, u.left = *head, sha256.New(), head.Size
	return u.Content(), u.Content().Check()
}

// Content is what the sender says of the present file.
func (u *UploadReader) Content() fleet.Content { return fromWire(u.file) }

// Block returns the file's next block, packed, which is good until the next call. It returns io.EOF only if the file has its digest.
func (u *UploadReader) Block() ([]byte, error) {
	if u.left == 0 && sum(u.digest) == u.file.SHA256 {
		return nil, io.EOF
	} else if u.left == 0 {
		return nil, u.mismatch()
	}
	block, err := Expect[*wire.PackedBlock](u.pipe)
	if err != nil {
		return nil, uploadFailure(err)
	}
	data, err := unpackBlock(block.Data, &u.block)
	if err != nil || int64(len(data)) != min(blockSize, u.left) {
		return nil, u.mismatch()
	}
	u.digest.Write(data)
	u.left -= int64(len(data))
	return block.Data, nil
}

func (u *UploadReader) mismatch() error {
	return fleet.Invalid("what was uploaded as %x is not the file with that digest", u.file.SHA256)
}
