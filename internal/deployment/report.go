package deployment

// State is where a bot stands with an order. The words are those that people see.
type State string

// The states that a bot reports.
const (
	// Pending is an order that waits: for the owner's window or hold, or for an earlier order to end. Error says which.
	Pending     State = "pending"
	Downloading State = "downloading"
	// Activating lasts from the first file that changes to the end of `activate`, and while the old files are put back.
	Activating State = "activating"
	Checking   State = "checking"
	Current    State = "current"
	// Drifted is Current, but for files that have changed since and are not repaired.
	Drifted    State = "drifted"
	RolledBack State = "rolled-back"
	// Refused means that no file was changed.
	Refused State = "refused"
)

// Reports is the status of the Document: a Report for each deployment that the bot has, by name.
// A bot sends it at each change, and on each new link.
type Reports map[string]Report

// Report is a bot's own word on one deployment.
type Report struct {
	// Order is the ID of the order that State is about, and Revision that order's. While the bot is told to Keep, it is the last that it tried.
	Order    string `json:"order"`
	Revision int    `json:"revision,omitempty"`
	State    State  `json:"state"`
	// Error is why the order waits, was refused or was rolled back, or why drift is not repaired. It never has a file's content.
	Error string `json:"error,omitempty"`
	// Unchanged says that the bot had the order's files already, so that nothing was activated.
	Unchanged bool `json:"unchanged,omitempty"`

	// Running is the revision that the bot last committed, and keeps its files at. It is 0 if there is none.
	Running int `json:"running,omitempty"`
	// Drift has up to MaxDrift of the paths that differ from that revision, and Drifted is how many do.
	// A bot that has refused or rolled back an order can have drift too.
	Drift   []string `json:"drift,omitempty"`
	Drifted int      `json:"drifted,omitempty"`
	// Repairs counts the bot's repairs of this deployment, and Repaired has up to MaxDrift paths of the last.
	Repairs  int      `json:"repairs,omitempty"`
	Repaired []string `json:"repaired,omitempty"`
}

// DiffService is the pipe behind `deployments diff`. Its parameters are a deployment's name, and the bot
// answers with one Diff as JSON, of at most MaxDiff bytes. It is a pipe since that says whether the caller may use file.read.
const DiffService = "deployment.diff"

// The limits of a Diff.
const (
	MaxDiff = 8 << 20
	// MaxDifferences is how many files it lists.
	MaxDifferences = 1000
	// MaxDiffFile is the size of the largest file whose lines it shows, and MaxDiffText that of all the lines shown.
	MaxDiffFile = 256 << 10
	MaxDiffText = 512 << 10
)

// Diff is a bot's real files against those of the last order that it was given.
type Diff struct {
	// Error is why there is no answer.
	Error    string `json:"error,omitempty"`
	Revision int    `json:"revision"`
	// Same counts the files that are as wanted, and Unlisted those that differ beyond MaxDifferences.
	Same     int          `json:"same"`
	Unlisted int          `json:"unlisted,omitempty"`
	Files    []Difference `json:"files"`
}

// Difference is one file that is not as wanted.
type Difference struct {
	Path string `json:"path"`
	// Detail says how, if the caller may read the file: "it is missing", "its mode is 0600, not 0644".
	Detail string `json:"detail,omitempty"`
	// Text is a unified diff from the real file to the wanted one. Withheld says why there is none.
	Text     string `json:"text,omitempty"`
	Withheld string `json:"withheld,omitempty"`
}
