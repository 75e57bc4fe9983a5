package terminal

import (
	"errors"
	"io"
	"os"
)

// pipes is the device of a program that has no terminal.
type pipes struct{ stdin, stdout, stderr *os.File }

// openPipes also returns the program's ends, in the order of its descriptors. The caller closes them once it has started.
func openPipes() (*pipes, []*os.File, error) {
	inRead, inWrite, inErr := os.Pipe()
	outRead, outWrite, outErr := os.Pipe()
	errRead, errWrite, errErr := os.Pipe()
	ours, theirs := &pipes{inWrite, outRead, errRead}, []*os.File{inRead, outWrite, errWrite}
	if err := errors.Join(inErr, outErr, errErr); err != nil {
		ours.close()
		closeAll(theirs...)
		return nil, nil, err
	}
	return ours, theirs, nil
}

func (p *pipes) Write(input []byte) (int, error) { return p.stdin.Write(input) }

func (p *pipes) outputs() (output, errors io.Reader) { return p.stdout, p.stderr }

func (p *pipes) closeInput() error {
	if err := p.stdin.Close(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

func (p *pipes) resize(Size) error { return nil }

func (p *pipes) programExited() { closeAll(p.stdin) }

func (p *pipes) close() { closeAll(p.stdin, p.stdout, p.stderr) }

// closeAll takes files that are nil or closed too.
func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
