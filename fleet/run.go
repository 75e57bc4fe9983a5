package fleet

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// RunID names a run. The caller makes it, so a send can be repeated safely.
type RunID [10]byte

var idEncoding = base32.NewEncoding("abcdefghijkmnpqrstuvwxyz23456789").WithPadding(base32.NoPadding)

// NewRunID returns a random id.
func NewRunID() (id RunID) {
	_, _ = rand.Read(id[:]) // it never fails
	return id
}

// KeyedRunID returns the id of the run that an identity sends with an idempotency key.
func KeyedRunID(identity, key string) RunID {
	sum := sha256.Sum256([]byte(identity + "\x00" + key))
	return RunID(sum[:])
}

// ParseRunID reads an id as String writes it.
func ParseRunID(text string) (RunID, error) {
	raw, err := idEncoding.DecodeString(strings.ToLower(text))
	if err != nil || len(raw) != len(RunID{}) {
		return RunID{}, Invalid("%q is not a run's id", Clip(text, 80)).WithHint("`edgectl runs` lists them")
	}
	return RunID(raw), nil
}

func (id RunID) String() string { return idEncoding.EncodeToString(id[:]) }

// MarshalText implements encoding.TextMarshaler.
func (id RunID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *RunID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseRunID(string(text))
	return err
}

// Status is where a run stands on one bot.
type Status string

// The statuses of a result. Offline, Expired, Cancelled and Timeout promise that
// the action is not running and will not start.
const (
	Queued      Status = "queued"      // not yet dispatched
	Running     Status = "running"     // dispatched
	OK          Status = "ok"          // it ran, and succeeded
	Failed      Status = "failed"      // it ran, and failed
	Refused     Status = "refused"     // it did not start: policy, arguments or a limit
	Timeout     Status = "timeout"     // it was ended at its deadline
	Cancelled   Status = "cancelled"   // it was ended, or never started, on request
	Interrupted Status = "interrupted" // the bot stopped during it
	Offline     Status = "offline"     // it never started: the bot was away
	Expired     Status = "expired"     // it never started: the bot was away for the whole queue time
	Unknown     Status = "unknown"     // dispatched, then silence; the true result replaces it
)

// Statuses lists every status, in the order in which summaries give them.
var Statuses = []Status{OK, Failed, Refused, Timeout, Cancelled, Interrupted, Offline, Expired, Unknown, Running, Queued}

// Ended reports whether the status is a result, rather than a step towards one.
func (s Status) Ended() bool { return s != Queued && s != Running }

// Counts is how many of a run's bots have each status.
type Counts map[Status]int

// String summarises the counts: "18 ok, 2 offline".
func (c Counts) String() string { return summarise(c, Statuses) }

// summarise gives the counts that are not zero, in order.
func summarise[S ~string](c map[S]int, order []S) string {
	var parts []string
	for _, status := range order {
		if c[status] > 0 {
			parts = append(parts, strconv.Itoa(c[status])+" "+string(status))
		}
	}
	return strings.Join(parts, ", ")
}

// EventRunRevealed tells, in the audit log, that an admin was shown a run's arguments unmasked.
const EventRunRevealed = "run.revealed"

// Run is one action sent to the bots of a target.
type Run struct {
	ID     RunID  `json:"id"`
	Action string `json:"action"`
	// Args describes the arguments, with secrets masked. It is empty for a caller who may not send the action.
	Args string `json:"args"`
	// Revealed is the arguments as they were sent, as a JSON object. Only an admin who asks for them gets it.
	Revealed json.RawMessage `json:"revealed,omitempty" doc:"The arguments as they were sent. Only reveal gives them."`
	Target   string          `json:"target"`
	By       string          `json:"by" doc:"The identity that sent it, or schedule:NAME, rule:NAME or deploy:NAME for a run that its bot started."`
	Created  time.Time       `json:"created"`
	ReadOnly bool            `json:"read_only"`
	Counts   Counts          `json:"counts"`
	// Results has one entry for each bot, by name. Lists of runs leave it out.
	Results []Result `json:"results,omitempty"`
}

// Ended reports whether every bot has a result.
func (r *Run) Ended() bool { return r.Counts[Queued]+r.Counts[Running] == 0 }

// OK reports whether the run succeeded on every bot.
func (r *Run) OK() bool { return len(r.Counts) == 1 && r.Counts[OK] > 0 }

// Result is what came of a run on one bot.
type Result struct {
	Bot    string          `json:"bot"`
	Status Status          `json:"status" enum:"queued,running,ok,failed,refused,timeout,cancelled,interrupted,offline,expired,unknown"`
	Output json.RawMessage `json:"output" doc:"The action's own result, or null."`
	// Stdout and Stderr hold the exact bytes, up to MaxStdout and MaxStderr.
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// ExitCode is nil unless a process ran and exited.
	ExitCode   *int    `json:"exit_code"`
	Error      string  `json:"error"`
	DurationMS float64 `json:"duration_ms"`
	// StdoutCut and StderrCut count the bytes that were written but not kept.
	StdoutCut int64 `json:"stdout_cut,omitempty" doc:"Bytes written after those kept."`
	StderrCut int64 `json:"stderr_cut,omitempty" doc:"Bytes written after those kept."`
	// StdoutBase64 and StderrBase64 appear only in JSON, whose strings cannot hold every byte.
	StdoutBase64 []byte `json:"stdout_base64,omitempty" doc:"The exact bytes, if they are not UTF-8."`
	StderrBase64 []byte `json:"stderr_base64,omitempty" doc:"The exact bytes, if they are not UTF-8."`
}

// Duration returns how long the action ran on the bot.
func (r *Result) Duration() time.Duration {
	return time.Duration(r.DurationMS * float64(time.Millisecond))
}

// Size returns the bytes that the result's output and error take.
func (r *Result) Size() int { return len(r.Output) + len(r.Stdout) + len(r.Stderr) + len(r.Error) }

type plainResult Result

// MarshalJSON adds the exact bytes of output that is not UTF-8.
func (r Result) MarshalJSON() ([]byte, error) {
	if !utf8.ValidString(r.Stdout) {
		r.StdoutBase64 = []byte(r.Stdout)
	}
	if !utf8.ValidString(r.Stderr) {
		r.StderrBase64 = []byte(r.Stderr)
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(plainResult(r))
	return out.Bytes(), err
}

// UnmarshalJSON restores the exact bytes of output.
func (r *Result) UnmarshalJSON(data []byte) error {
	if err := json.Unmarshal(data, (*plainResult)(r)); err != nil {
		return err
	}
	if r.StdoutBase64 != nil {
		r.Stdout, r.StdoutBase64 = string(r.StdoutBase64), nil
	}
	if r.StderrBase64 != nil {
		r.Stderr, r.StderrBase64 = string(r.StderrBase64), nil
	}
	if string(r.Output) == "null" {
		r.Output = nil
	}
	return nil
}

// SendOptions say how a run is carried out. The zero value sends to every bot
// of the target at once.
type SendOptions struct {
	// Timeout counts from dispatch to each bot. Zero means ReadOnlyTimeout or ChangeTimeout.
	Timeout time.Duration
	// Queue is how long the run waits for offline bots.
	Queue time.Duration
	// Key makes a repeat of the same send, by the same identity, return the first run.
	Key string
	// Any picks the least busy bot of the target.
	Any bool
	// Batch is how many bots may run at once: a number or a percentage, such as "10%".
	Batch string
	// MaxFailures is how many bots may fail before no more are started. With no
	// Batch, one more bot than that runs at once.
	MaxFailures *int
	// MaxChanged, if not zero, refuses a run that could change more bots than
	// that, with a Problem of status 428 that lists them.
	MaxChanged int
	// AllowUnknownLabels lets a run change bots though its target tests a label that no bot has,
	// which is otherwise refused as a slip: regoin!=eu picks the whole fleet.
	AllowUnknownLabels bool
}

// Filter narrows a list of runs or audit lines. The newest Limit entries are returned.
type Filter struct {
	Bots         string
	Since, Until time.Time
	// By is for the audit log and for runs: only what this sender asked for.
	By string
	// Limit is DefaultListed if zero, and at most MaxListed.
	Limit int
}

// The number of entries in a list.
const (
	DefaultListed = 50
	MaxListed     = 100_000
)

// Covers reports whether t is within the filter's times.
func (f Filter) Covers(t time.Time) bool {
	return !t.Before(f.Since) && (f.Until.IsZero() || t.Before(f.Until))
}
