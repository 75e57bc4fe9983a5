// Package supervision owns what a shell and its bot agree on: what they say to each other, and
// where their files are. An old shell must be able to run any later bot, so nothing here may change its meaning.
package supervision

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

const (
	// Variable is set for a bot that a shell has started. Its standard input then
	// carries commands, one to a line, and the end of that input tells it to stop.
	Variable = "EDGECTL_SHELL"
	// ShellVariable holds a Shell as JSON, for a bot that a shell later than 0.1.0 has started.
	ShellVariable = "EDGECTL_SHELL_SAYS"
	// DirVariable names the bot's folder whose policy an executable should try to read, when it is given DescribeFlag.
	DirVariable = "EDGECTL_DESCRIBE_DIR"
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
	// ReadPolicy says that it has tried the policy in DirVariable, which 0.1.0 does not. PolicyError is what it found wrong.
	ReadPolicy  bool   `json:"read_policy,omitempty"`
	PolicyError string `json:"policy_error,omitempty"`
}

// Objection says in one line why the executable must not be swapped in, or returns "".
func (d Description) Objection() string {
	if d.PolicyError == "" {
		return ""
	}
	return fleet.PrintableLine(fleet.Clip("version "+d.Version+" could not read the bot's policy: "+d.PolicyError, 500))
}

// firstVersion is the one released shell that says nothing of itself.
const firstVersion = "0.1.0"

// Shell is what a shell tells the bot that it starts.
type Shell struct {
	Format  int    `json:"format"`
	Version string `json:"version"`
	// Renewable is true if the shell gives way to a renewed one when Beat.Renewed asks.
	Renewable bool     `json:"renewable,omitempty"`
	Warnings  []string `json:"warnings,omitempty"`
}

// IsFirst reports whether the shell is of 0.1.0.
func (s Shell) IsFirst() bool { return s.Format == 0 && s.Version == firstVersion }

// Variable returns s as NAME=value.
func (s Shell) Variable() string {
	text, _ := json.Marshal(s) // it is plain data
	return ShellVariable + "=" + string(text)
}

// Parent returns what this bot's shell has said of itself. With no shell it is empty.
func Parent() (s Shell) {
	_ = json.Unmarshal([]byte(os.Getenv(ShellVariable)), &s)
	return s
}

// Supervised reports whether a shell has started this process. Only the first call can tell, since
// what the bot starts must not take itself for the shell's. From then on, Parent knows of a shell of 0.1.0 too.
func Supervised() bool {
	if os.Getenv(Variable) == "" {
		return false
	}
	_ = os.Unsetenv(Variable)
	if os.Getenv(ShellVariable) == "" {
		_ = os.Setenv(ShellVariable, `{"version": "`+firstVersion+`"}`)
	}
	return true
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
	// Renewed says that the bot has made its release the shell's file.
	Renewed bool `json:"renewed,omitempty"`
}

// Executable returns the bot's executable in its folder, which upgrades replace.
func Executable(dir string) string {
	if runtime.GOOS == "windows" {
		return filepath.Join(dir, "bin", "edgectl.exe")
	}
	return filepath.Join(dir, "bin", "edgectl")
}
