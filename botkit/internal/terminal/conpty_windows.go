package terminal

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"

	"golang.org/x/sys/windows"

	"github.com/edgectl/edgectl/fleet"
)

// pseudoConsole is the device of a program that has a terminal: ConPTY.
type pseudoConsole struct {
	input, output *os.File

	mu     sync.Mutex
	handle windows.Handle // 0 once it is closed
}

func openPseudoConsole(size Size) (*pseudoConsole, error) {
	kernel := windows.NewLazySystemDLL("kernel32.dll")
	// A call to a function that is missing would panic.
	if kernel.NewProc("CreatePseudoConsole").Find() != nil {
		return nil, fleet.Conflict("this Windows has no pseudo console").WithHint("a terminal needs Windows 10 1809, Server 2019 or later")
	}
	// A bot in a process group of its own ignores Ctrl-C, and the program would inherit that.
	_, _, _ = kernel.NewProc("SetConsoleCtrlHandler").Call(0, 0)

	inRead, inWrite, inErr := os.Pipe()
	outRead, outWrite, outErr := os.Pipe()
	defer closeAll(inRead, outWrite) // the console makes its own copies
	c := &pseudoConsole{input: inWrite, output: outRead}
	err := errors.Join(inErr, outErr)
	if err == nil {
		err = windows.CreatePseudoConsole(coordinates(size), windows.Handle(inRead.Fd()), windows.Handle(outWrite.Fd()), 0, &c.handle)
	}
	if err != nil {
		closeAll(inWrite, outRead)
		return nil, fmt.Errorf("open a terminal: %w", err)
	}
	return c, nil
}

func coordinates(size Size) windows.Coord {
	return windows.Coord{X: int16(min(size.Columns, math.MaxInt16)), Y: int16(min(size.Rows, math.MaxInt16))}
}

func (c *pseudoConsole) Write(input []byte) (int, error) { return c.input.Write(input) }

func (c *pseudoConsole) outputs() (output, errors io.Reader) { return c.output, nil }

func (c *pseudoConsole) closeInput() error { return nil }

func (c *pseudoConsole) resize(size Size) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.handle == 0 {
		return os.ErrClosed
	}
	return windows.ResizePseudoConsole(c.handle, coordinates(size))
}

// programExited closes the console, which then writes its last output and ends the pipe.
func (c *pseudoConsole) programExited() {
	go func() {
		c.closeConsole()
		closeAll(c.input)
	}()
}

func (c *pseudoConsole) close() {
	closeAll(c.input, c.output)
	go c.closeConsole()
}

// closeConsole may block until the output has been read, and the console's programs have left it.
func (c *pseudoConsole) closeConsole() {
	c.mu.Lock()
	handle := c.handle
	c.handle = 0
	c.mu.Unlock()
	if handle != 0 {
		windows.ClosePseudoConsole(handle)
	}
}
