//go:build linux || darwin

package terminal

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// maxAfterExit is more than a terminal can hold. What comes past it was written by a child that the program left.
const maxAfterExit = 256 << 10

// pseudoTerminal is the device of a program that has a terminal.
type pseudoTerminal struct {
	master *os.File
	// slave stays open here, so that the output does not end when a running program closes its own descriptors.
	slave         *os.File
	readAfterExit int
}

func openTerminal(size Size) (*pseudoTerminal, error) {
	blocking, slave, err := pty.Open()
	if err != nil {
		return nil, err
	}
	defer blocking.Close()
	// pty.Open leaves the master blocking, and then neither a deadline nor Close would interrupt it.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		closeAll(slave)
		return nil, err
	}
	err = unix.SetNonblock(fd, true)
	t := &pseudoTerminal{master: os.NewFile(uintptr(fd), "terminal"), slave: slave}
	if err := errors.Join(err, t.resize(size), eraseWholeCharacters(slave)); err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// eraseWholeCharacters makes backspace take all the bytes of a UTF-8 character, not its last.
func eraseWholeCharacters(slave *os.File) error {
	modes, err := unix.IoctlGetTermios(int(slave.Fd()), getModes)
	if err != nil {
		return err
	}
	modes.Iflag |= unix.IUTF8
	return unix.IoctlSetTermios(int(slave.Fd()), setModes, modes)
}

// Read waits for output while the program runs. After its exit, which the deadline stands for, it takes only what is there.
func (t *pseudoTerminal) Read(buf []byte) (int, error) {
	n, err := t.master.Read(buf)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	if t.readAfterExit >= maxAfterExit {
		return 0, io.EOF
	}
	err = t.withMaster(func(fd int) (err error) {
		n, err = unix.Read(fd, buf)
		return err
	})
	if err != nil || n == 0 {
		return 0, io.EOF
	}
	t.readAfterExit += n
	return n, nil
}

func (t *pseudoTerminal) withMaster(call func(fd int) error) error {
	raw, err := t.master.SyscallConn()
	if err != nil {
		return err
	}
	var callErr error
	err = raw.Control(func(fd uintptr) { callErr = call(int(fd)) })
	return errors.Join(err, callErr)
}

func (t *pseudoTerminal) Write(input []byte) (int, error) { return t.master.Write(input) }

func (t *pseudoTerminal) outputs() (output, errors io.Reader) { return t, nil }

func (t *pseudoTerminal) closeInput() error { return nil }

func (t *pseudoTerminal) resize(size Size) error {
	return t.withMaster(func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: size.Columns, Row: size.Rows})
	})
}

func (t *pseudoTerminal) programExited() { _ = t.master.SetDeadline(time.Unix(1, 0)) }

func (t *pseudoTerminal) close() { closeAll(t.master, t.slave) }
