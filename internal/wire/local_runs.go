package wire

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// LocalRunsPath takes a list of LocalRun as JSON, and answers with a LocalRunsReceipt.
const LocalRunsPath = "/v1/link/runs"

const (
	// MaxLocalRuns is how many runs one request may carry.
	MaxLocalRuns = 32
	// MaxLocalOutput is how much of each of its stdout, stderr and output a local run keeps.
	MaxLocalOutput = 4 << 10
)

// LocalRun is a run that a bot started by itself, for a schedule or a rule, and that has ended.
type LocalRun struct {
	ID     fleet.RunID `json:"id"`
	By     string      `json:"by"`
	Action string      `json:"action"`
	// Args describes the arguments, with secrets masked.
	Args string `json:"args,omitempty"`
	// Age is how long ago it started, since the bot's clock may be wrong.
	Age    time.Duration `json:"age"`
	Result fleet.Result  `json:"result"`
}

// LocalRunsReceipt says that the first Taken runs of a request are on the relay's disk, or will never be.
type LocalRunsReceipt struct {
	Taken int `json:"taken"`
	// Wait is how long the bot is to hold the others back, since it has had its share.
	Wait time.Duration `json:"wait,omitempty"`
}
