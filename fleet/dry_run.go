package fleet

// DryRun is what a send would do if it were made now.
type DryRun struct {
	Action string `json:"action"`
	// Args describes the arguments, with secrets masked.
	Args     string `json:"args"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"read_only"`
	Any      bool   `json:"any" doc:"Only the least busy of the bots would run it."`
	Batch    int    `json:"batch" doc:"How many bots would run it at once, or 0 for all."`
	// Repeats is the run that already has the send's key. The send would return that, and Bots is empty.
	Repeats *RunID      `json:"repeats,omitempty" doc:"The run that already has the idempotency key. No bot would be reached."`
	Bots    []DryRunBot `json:"bots"`
}

// DryRunBot is one bot that a send would reach.
type DryRunBot struct {
	Bot    string    `json:"bot"`
	Status BotStatus `json:"status" enum:"online,offline,revoked"`
	// Refusal rests on what the bot last reported. The bot judges a path, or a command's patterns, only when it is sent the action.
	Refusal string `json:"refusal" doc:"Why the bot would refuse, if that is known beforehand."`
}
