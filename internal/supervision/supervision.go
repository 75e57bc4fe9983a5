// Package supervision owns what a shell and its bot agree on: what they say to each other, and
// where their files are. An old shell must be able to run any later bot, so nothing here may change its meaning.
package supervision

import (
	"path/filepath"
	"runtime"
	"time"
)

const (
	// Variable is set for a bot that a shell has started. Its standard input then
	// carries commands, one to a line, and the end of that input tells it to stop.
	Variable = "EDGECTL_SHELL"
	// Quiesce is sent with a space and a word. It has the bot start no action that changes anything,
	// and put that word in Beat.Quiet once none is running.
	Quiesce = "quiesce"
	// Resume undoes Quiesce.
	Resume = "resume"
	// BeatPrefix starts a line of the bot's standard output, and a Beat as JSON follows it.
	BeatPrefix = "edgectl-beat "
	// Pulse is the time between beats when nothing changes.
	Pulse = 3 * time.Second
	// DescribeFlag follows `bot shell`, and has an executable print its Description and exit.
	DescribeFlag = "describe"
	// Format is stamped on beats, descriptions and the shell's state.
	Format = 1
	// LogFile is in the bot's folder, and holds the shell's log and whatever the bot prints, such as a panic.
	LogFile = "shell.log"
)

// Description is what an executable says of itself.
type Description struct {
	Format  int    `json:"format"`
	Version string `json:"version"`
	// Store is the latest format of the bot's store that it reads.
	Store int `json:"store"`
}

// Beat is a bot's sign of life.
type Beat struct {
	Description
	Linked bool `json:"linked"`
	// Notice, unless empty, is the relay's word that it has something for the shell.
	Notice string `json:"notice,omitempty"`
	// Hold is why the machine's owner does not allow an upgrade now.
	Hold  string `json:"hold,omitempty"`
	Quiet string `json:"quiet,omitempty"`
}

// Executable returns the bot's executable in its folder, which upgrades replace.
func Executable(dir string) string {
	if runtime.GOOS == "windows" {
		return filepath.Join(dir, "bin", "edgectl.exe")
	}
	return filepath.Join(dir, "bin", "edgectl")
}
