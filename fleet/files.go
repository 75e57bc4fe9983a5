package fleet

import (
	"io/fs"
	"regexp"
	"strconv"
	"time"
)

// The events of tail and cp. Detail is the path on the bot.
const (
	EventTail     = "file.tail"
	EventCopyFrom = "file.copy-from"
	EventCopyTo   = "file.copy-to"
)

// Limits of tail.
const (
	// MaxTailBots is how many bots one tail follows.
	MaxTailBots = 1000
	// MaxTailFiles is how many files one tail follows on a bot, rotations included.
	MaxTailFiles = 500
	// MaxGrep is the length of a tail's expression.
	MaxGrep = 4096
)

// TailRequest says which lines to show.
type TailRequest struct {
	Target string
	// Path is an absolute path or glob on the bots. If it is empty, their own logs are shown.
	Path string
	// Last is how many of each file's present lines come first. A negative number means all.
	Last int
	// Grep is a regular expression. The bots send only the lines that it matches.
	Grep string
	// NoFollow ends the tail at the files' present ends.
	NoFollow bool
}

// CompileGrep returns nil for the empty expression.
func CompileGrep(grep string) (*regexp.Regexp, error) {
	if grep == "" {
		return nil, nil
	}
	if len(grep) > MaxGrep {
		return nil, Invalid("the expression is longer than the limit of %d bytes", MaxGrep)
	}
	re, err := regexp.Compile(grep)
	if err != nil {
		return nil, Invalid("%s", PrintableLine(err.Error())).WithHint(`put \ before a character that is meant as it is`)
	}
	return re, nil
}

// Line is one line of a tail. Its strings are the bot's own: pass them through Printable.
type Line struct {
	Bot string `json:"bot"`
	// Time is when the line arrived, by the caller's clock.
	Time time.Time `json:"time"`
	// Path is the line's file, or empty for a bot's own log.
	Path string `json:"path,omitempty"`
	Line string `json:"line"`
	// Notice says that Line is news of the tail itself, such as a gap, and not of a file.
	Notice bool `json:"notice,omitempty"`
}

// ParseMode reads a file's permissions, in octal.
func ParseMode(text string) (fs.FileMode, error) {
	mode, err := strconv.ParseUint(text, 8, 9)
	if err != nil {
		return 0, Invalid("mode must be octal, and at most 0777").WithHint("write it like 0640")
	}
	return fs.FileMode(mode), nil
}

// Copied is what came of a copy to or from one bot.
type Copied struct {
	Bot    string `json:"bot"`
	Status Status `json:"status"`
	// Path is where the source was put.
	Path  string `json:"path,omitempty"`
	Files int    `json:"files"`
	Bytes int64  `json:"bytes"`
	// Resumed is how many of Bytes were there from an earlier attempt.
	Resumed int64 `json:"resumed_bytes"`
	// SHA256 is set if the source is one file.
	SHA256 string `json:"sha256,omitempty"`
	// Skipped counts links and special files, and Unreadable what could not be read.
	// Notes name the first MaxCopyNotes of them.
	Skipped    int      `json:"skipped"`
	Unreadable int      `json:"unreadable"`
	Notes      []string `json:"notes,omitempty"`
	Error      string   `json:"error,omitempty"`
}

// MaxCopyNotes is how many Notes a Copied keeps.
const MaxCopyNotes = 100
