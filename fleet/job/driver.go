package job

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// StepsPath, with the id of the action that runs a step, is where a bot gets its Task. It posts its progress
// there, which is refused once the step is no longer wanted. RowsPath, after that, has the rows of a stream.
const (
	StepsPath = "/v1/link/steps/"
	RowsPath  = "/rows"
)

// Task is a step within a run.
type Task struct {
	Step
	Job string `json:"job"`
	// Run and Started stay the same through every retry, and tell a destination that it has these rows already.
	Run     fleet.RunID `json:"run"`
	Started time.Time   `json:"started"`
	// Connections are those of the fleet file that its datasets name.
	Connections map[string]*connector.Connection `json:"connections,omitempty"`
}

// A batch is passed on at BatchRows, or at about BatchSize bytes.
const (
	BatchRows = 4096
	BatchSize = 4 << 20
)

// Source is a dataset that is being read. No error of a Source or a Sink quotes a row.
type Source interface {
	Columns() []table.Column
	// Each may use a batch again once yield returns.
	Each(ctx context.Context, yield func(*table.Batch) error) error
	Close() error
}

// Sink is a dataset that is being written. Nobody sees any of the rows before Commit.
type Sink interface {
	Write(*table.Batch) error
	Commit() error
	// Discard ends it, and drops the rows unless they were committed.
	Discard()
}

// Done is the Sink of a task whose rows an earlier attempt committed.
type Done struct{}

// Write implements Sink.
func (Done) Write(*table.Batch) error { return nil }

// Commit implements Sink.
func (Done) Commit() error { return nil }

// Discard implements Sink.
func (Done) Discard() {}

// Database reads and writes the datasets that are tables and queries.
type Database interface {
	Read(ctx context.Context, env connector.Env, c *connector.Connection, d *Dataset) (Source, error)
	Write(ctx context.Context, env connector.Env, c *connector.Connection, t *Task, columns []table.Column) (Sink, error)
}

// Drivers are the outside systems that a program was built with. Either may be nil.
type Drivers struct {
	Database Database
	// Bucket opens a folder under an s3 connection.
	Bucket func(env connector.Env, c *connector.Connection, folder string) (objects.Store, error)
}
