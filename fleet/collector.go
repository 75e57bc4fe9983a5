package fleet

import "time"

// MaxCollectors is the number of collectors in the fleet file, and of its connections.
const MaxCollectors = 1000

// The types of events about the fleet file and spools.
const (
	EventConfigApplied = "config.applied"
	EventRewind        = "collector.rewind"
	EventSpoolFull     = "spool.full"
	EventSpoolResumed  = "spool.resumed"
	EventSpoolDamaged  = "spool.damaged"
)

// CheckCollectorName returns an error unless name can be a collector. Such a name is safe as a folder.
func CheckCollectorName(name string) error { return checkDataName("collector", name) }

// CheckConnectionName returns an error unless name can be a connection in the fleet file.
func CheckConnectionName(name string) error { return checkDataName("connection", name) }

// CollectorState is what a collector is doing on one machine.
type CollectorState string

// The states of a collector.
const (
	// CollectorPending means that the bot has not yet taken the present revision.
	CollectorPending  CollectorState = "pending"
	CollectorStarting CollectorState = "starting"
	CollectorRunning  CollectorState = "running"
	// CollectorFailing means that the source cannot be read. It is tried again.
	CollectorFailing CollectorState = "failing"
	// CollectorRefused means that the machine's policy forbids it, or that the bot does not understand it.
	CollectorRefused CollectorState = "refused"
	// CollectorPaused means that the spool, the disk or the stream is full, so the source is left waiting.
	CollectorPaused CollectorState = "paused"
	// CollectorRemoved means that the bot no longer runs it, and still holds some of its records.
	CollectorRemoved CollectorState = "removed"
	CollectorOffline CollectorState = "offline"
)

// Collector is how one collector is getting on, on one bot or on the relay.
type Collector struct {
	Bot      string         `json:"bot" doc:"Empty for a collector that runs on the relay."`
	Name     string         `json:"name"`
	Stream   string         `json:"stream"`
	State    CollectorState `json:"state" enum:"pending,starting,running,failing,refused,paused,removed,offline"`
	Revision int            `json:"revision" doc:"The revision of the fleet file that the bot holds, or 0 if that is not known."`
	Last     *time.Time     `json:"last_record,omitempty" doc:"On the bot's clock."`
	// The four counts begin when the bot starts.
	Records int64 `json:"records" doc:"How many it has collected since the bot started."`
	Dropped int64 `json:"dropped" doc:"How many its where has left out."`
	Dead    int64 `json:"dead" doc:"How many dead letters it has made."`
	Gaps    int64 `json:"gaps" doc:"How often data had vanished before it was read."`

	Backlog      uint64 `json:"backlog" doc:"How many records wait in the bot's spool."`
	BacklogBytes int64  `json:"backlog_bytes"`
	Error        string `json:"error,omitempty"`
	RewindDue    bool   `json:"rewind_due,omitempty" doc:"It has been told to read its source again, and has yet to begin."`
}

// RewindRequest has a collector read its source again.
type RewindRequest struct {
	Bots   string `json:"bots,omitempty" maxLength:"65536" doc:"A target. Without it, every machine that runs the collector."`
	DryRun bool   `json:"dry_run,omitempty"`
}

// RewindState is how far one machine is with a rewind.
type RewindState string

// The states of a rewind.
const (
	// RewindPlanned is the answer of a dry run.
	RewindPlanned RewindState = "planned"
	// RewindDone means that the collector has gone back, and is reading.
	RewindDone RewindState = "rewound"
	// RewindPending means that the order is stored, and is obeyed once the collector can run.
	RewindPending RewindState = "pending"
	// RewindRefused means that the bot is too old. It is given no order.
	RewindRefused RewindState = "refused"
)

// Rewind is what came of a RewindRequest.
type Rewind struct {
	Collector string          `json:"collector"`
	Stream    string          `json:"stream"`
	Machines  []RewindOutcome `json:"machines"`
}

// RewindOutcome is what came of a rewind on one bot, or on the relay.
type RewindOutcome struct {
	Bot    string      `json:"bot" doc:"Empty for a collector that runs on the relay."`
	State  RewindState `json:"state" enum:"planned,rewound,pending,refused"`
	Detail string      `json:"detail,omitempty"`
}

// Revision is one applied fleet file.
type Revision struct {
	Revision int       `json:"revision" doc:"0 until a file has been applied."`
	Time     time.Time `json:"time,omitzero"`
	By       string    `json:"by,omitempty"`
	Summary  string    `json:"summary,omitempty" example:"added collector app-log"`
}

// Config is a revision with its file.
type Config struct {
	Revision
	Text string `json:"text" doc:"The file as YAML, without its comments, and with *** for each secret."`
}

// ApplyRequest replaces the fleet file, either with Text or with an earlier revision.
type ApplyRequest struct {
	Name     string `json:"name,omitempty" maxLength:"4096" doc:"The file's name, for errors."`
	Text     string `json:"text,omitempty"`
	Rollback *int   `json:"rollback,omitempty" minimum:"0" doc:"The revision to go back to, or 0 for the one before the present."`
	DryRun   bool   `json:"dry_run,omitempty"`
	Base     *int   `json:"base,omitempty" doc:"If set, nothing changes unless this is still the present revision."`
	// Sources says, for each deployment in Text, which uploaded contents its paths are made from.
	Sources map[string]Sources `json:"sources,omitempty"`
	// Pace, if any of it is set, has the bots get their parts of the file through a rollout, and not all at once.
	Pace
}

// Change is the difference that a file makes to one entry.
type Change struct {
	Op   string `json:"op" enum:"added,changed,removed"`
	Kind string `json:"kind" enum:"connection,stream,collector,entity,sink,model,rule,dataset,job,deployment,schedule,fact"`
	Name string `json:"name"`
	// Lines are empty if only a secret has changed.
	Lines []string `json:"lines" doc:"The entry's keys, each after +, - or a space. Secrets are masked."`
}

// Applied is what came of an ApplyRequest.
type Applied struct {
	Base     int      `json:"base" doc:"The revision that the changes are from."`
	Revision int      `json:"revision" doc:"The revision now in force. It is base after a dry run, or if nothing differs."`
	Changes  []Change `json:"changes"`
	Bots     int      `json:"bots" doc:"How many bots the changes concern."`
	Warnings []string `json:"warnings"`
	// Deployments has what becomes of the files of each deployment that is added or changed.
	Deployments []DeploymentChange `json:"deployments,omitempty"`
	// Running counts the collectors that run, once for each machine, and Troubles are the rest. A dry run has neither.
	Running  int         `json:"running"`
	Troubles []Collector `json:"troubles"`
	Rollouts []Rollout   `json:"rollouts,omitempty" doc:"Those that it started, without their bots."`
}
