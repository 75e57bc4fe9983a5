package fleet

import (
	"io/fs"
	"regexp"
	"strconv"
	"strings"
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

// ownerPattern takes the names that Linux and macOS give users and groups, and numbers.
var ownerPattern = regexp.MustCompile(`^([\pL\pN_][\pL\pN_.@$-]{0,63})?(:[\pL\pN_][\pL\pN_.@$-]{0,63})?$`)

// ParseOwner reads USER, USER:GROUP or :GROUP. Each is a name or a number.
func ParseOwner(text string) (user, group string, err error) {
	if text == "" || !ownerPattern.MatchString(text) {
		return "", "", Invalid("%q is not an owner", Clip(text, 80)).WithHint("write USER, USER:GROUP or :GROUP, by name or by number")
	}
	user, group, _ = strings.Cut(text, ":")
	return user, group, nil
}

// Copied is what came of a copy to or from one bot.
type Copied struct {
	Bot    string `json:"bot"`
	Status Status `json:"status"`
	// Path is where the source was put.
	Path string `json:"path,omitempty"`
	// Files and Bytes are those of the source that are now there. Unchanged is how many of the files were there already.
	Files     int   `json:"files"`
	Bytes     int64 `json:"bytes"`
	Unchanged int   `json:"unchanged"`
	// Sent is how many bytes of files had to be sent, before compression.
	Sent int64 `json:"sent_bytes"`
	// Removed counts the files and folders that Delete removed.
	Removed int `json:"removed"`
	// Changes are what was removed and, for a dry run, all that would change. UnlistedChanges counts those beyond MaxCopyChanges.
	Changes         []CopyChange `json:"changes,omitempty"`
	UnlistedChanges int          `json:"unlisted_changes,omitempty"`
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

// MaxCopyChanges is how many Changes a Copied keeps.
const MaxCopyChanges = 10_000

// CopyChange is one change to a copy's destination.
type CopyChange struct {
	// Action is "copy" for a file, "make" for a folder, or "remove".
	Action string `json:"action"`
	// Name leads from the copy's Path, with slashes, and is "." for Path itself. It may be a bot's: pass it through Printable.
	Name string `json:"name"`
}

// Limits of the room that a relay lends a copy to many bots, so that the operator sends its bytes once.
const (
	MaxCopyRooms    = 8
	MaxCopyRoomSize = 4 << 30
)
