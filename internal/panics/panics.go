// Package panics owns the turning of a panic into an error, for calls into code that
// handles what outside systems send: a driver's bug must end one pipe, not the program.
package panics

import (
	"fmt"
	"path"
	"runtime"
	"strings"

	"github.com/edgectl/edgectl/fleet"
)

// Error is a panic that was caught.
type Error struct {
	// Cause is the panic's value, and Where the function, file and line that raised it.
	Cause, Where string
}

func (e *Error) Error() string {
	return fmt.Sprintf("a bug in a connector or its driver caused a panic: %s, in %s", e.Cause, e.Where)
}

// Call returns the error of f, or an *Error if it panics. It does not cover the goroutines that f starts.
func Call(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = &Error{Cause: fleet.PrintableLine(fmt.Sprint(cause)), Where: origin()}
		}
	}()
	return f()
}

// origin returns the first frame below the deferred call that is not the runtime's own.
func origin() string {
	const ownFrames = 3 // Callers, origin and the deferred function
	callers := make([]uintptr, 16)
	frames := runtime.CallersFrames(callers[:runtime.Callers(ownFrames, callers)])
	for {
		frame, more := frames.Next()
		if !more || !strings.HasPrefix(frame.Function, "runtime.") {
			return fmt.Sprintf("%s (%s:%d)", path.Base(frame.Function), path.Base(frame.File), frame.Line)
		}
	}
}
