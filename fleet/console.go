package fleet

import (
	"strings"
	"time"
)

// The actions that a narrowed grant names for consoles and forwards.
const (
	ConsoleAction = "console"
	// ConsoleAccountPrefix, followed by an account's name, allows consoles only as that account.
	ConsoleAccountPrefix = ConsoleAction + ":"
	ForwardAction        = "forward"
)

// IsConsoleAccountGrant reports whether one of a grant's actions allows consoles as one account, which it must name in full.
func IsConsoleAccountGrant(action string) bool {
	account, ok := strings.CutPrefix(action, ConsoleAccountPrefix)
	return ok && account != "" && CheckAccount(account) == nil && !strings.ContainsAny(account, "*?[")
}

// CheckAccount refuses what cannot be the name of an account on any machine.
func CheckAccount(name string) error {
	if len(name) > MaxAccount || name != PrintableLine(name) {
		return Invalid("%q cannot name an account", Clip(name, 80))
	}
	return nil
}

// The limits of consoles and forwards. docs/limits.md lists them.
const (
	// Linger is how long a bot keeps a console, or a forwarded connection, that nobody is attached to.
	Linger = 5 * time.Minute
	// ConsoleUpgradeWait is how long an upgrade waits for consoles before it ends them.
	ConsoleUpgradeWait = time.Hour

	MaxConsolesOnBot      = 16
	MaxConsolesOfIdentity = 64
	// MaxForwardedOnBot and MaxForwardedOfIdentity count connections.
	MaxForwardedOnBot      = 200
	MaxForwardedOfIdentity = 1000
	// MaxConsoleCommand is the size of a console's command, with its arguments.
	MaxConsoleCommand = 128 << 10
	// MaxAccount is the length of an account's name.
	MaxAccount = 256
	// MaxForwardAddress is the length of the host and port that a forward leads to.
	MaxForwardAddress = 300
)

// The events of consoles and forwards.
const (
	EventConsoleStarted  = "console.started"
	EventConsoleAttached = "console.attached"
	EventConsoleEnded    = "console.ended"
	// EventConsoleViewed is the playing or export of a recording.
	EventConsoleViewed  = "console.viewed"
	EventForwardStarted = "forward.started"
	EventForwardEnded   = "forward.ended"
	// EventForwardConnection is one connection that was asked for. If the bot did not make it, a second line has a status.
	EventForwardConnection = "forward.connection"
)

// TerminalSize is the size of a terminal, in characters.
type TerminalSize struct {
	Columns uint16 `json:"columns"`
	Rows    uint16 `json:"rows"`
}

// ConsoleRequest asks for a console on a bot.
type ConsoleRequest struct {
	User string   `json:"user,omitempty" doc:"The account to run as. By default it is the first that the owner lists."`
	Argv []string `json:"argv,omitempty" doc:"The program and its arguments. By default it is the account's login shell."`
	// Terminal is nil for a plain two-way pipe.
	Terminal *Terminal `json:"terminal,omitempty" doc:"Without it the program gets pipes."`
}

// Terminal describes the operator's terminal to the program on the bot.
type Terminal struct {
	TerminalSize
	Term      string `json:"term,omitempty" maxLength:"64" doc:"The value of TERM."`
	ColorTerm string `json:"colorterm,omitempty" maxLength:"64" doc:"The value of COLORTERM."`
	Lang      string `json:"lang,omitempty" maxLength:"64" doc:"The value of LANG, if the machine sets none."`
}

// Console is a terminal on a bot, and its recording.
type Console struct {
	ID       string     `json:"id"`
	Bot      string     `json:"bot"`
	By       string     `json:"by"`
	User     string     `json:"user" doc:"The account that it runs as."`
	Started  time.Time  `json:"started"`
	Ended    *time.Time `json:"ended"`
	ExitCode *int       `json:"exit_code"`
	Reason   string     `json:"reason,omitempty" doc:"Why it was ended, unless its program exited by itself."`
	Attached bool       `json:"attached" doc:"Whether its user is attached now."`
	Terminal bool       `json:"terminal" doc:"False for a plain pipe."`
	Command  string     `json:"command,omitempty" doc:"Shown to its user and to admins, with secrets masked."`
	Size     int64      `json:"size" doc:"The bytes that its recording takes on the relay."`
}
