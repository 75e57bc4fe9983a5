package report

import "github.com/edgectl/edgectl/fleet"

const (
	// NoExitCode stands for a failure that is not the remote command's own, as it does for ssh.
	NoExitCode = 255
	// wideExitCode stands for a code that does not fit a byte, as Windows gives. Cut to one, 256 would read as success.
	wideExitCode = 254
)

// ExitCode returns the code with which a process passes a result on.
func ExitCode(r *fleet.Result) int {
	switch {
	case r.Status == fleet.OK:
		return 0
	case r.Status != fleet.Failed || r.ExitCode == nil || *r.ExitCode == 0:
		return NoExitCode
	}
	return NarrowExitCode(*r.ExitCode)
}

// NarrowExitCode returns a remote program's exit code as this process can exit with it.
func NarrowExitCode(code int) int {
	if code < 0 || code > 255 {
		return wideExitCode
	}
	return code
}
