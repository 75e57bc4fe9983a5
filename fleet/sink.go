package fleet

import "time"

// Limits on sinks.
const (
	MaxSinks = 200
	// MaxSelect is the number of fields in a sink's select, and MaxKeyParts that of the expressions in its key.
	MaxSelect   = 200
	MaxKeyParts = 8
	// MinSinkInterval is the shortest `every`.
	MinSinkInterval = time.Second
)

// The types of events about sinks.
const (
	EventSinkFailing   = "sink.failing"
	EventSinkRecovered = "sink.recovered"
)

// CheckSinkName returns an error unless name can be a sink.
func CheckSinkName(name string) error { return checkDataName("sink", name) }

// SinkState is what a sink is doing.
type SinkState string

// The states of a sink. One that is failing is tried again, and loses nothing meanwhile.
const (
	SinkStarting SinkState = "starting"
	SinkRunning  SinkState = "running"
	SinkFailing  SinkState = "failing"
)

// Sink is how one sink is getting on. Its counts begin when the relay starts, or the sink is changed.
type Sink struct {
	Name  string     `json:"name"`
	From  string     `json:"from" doc:"A stream, or the URI pattern of entities."`
	On    string     `json:"on,omitempty" doc:"For entities: change, a pattern's name, or an interval such as every 30s."`
	Kind  string     `json:"kind" example:"webhook"`
	To    string     `json:"to" doc:"The name of its connection, or of its stream."`
	State SinkState  `json:"state" enum:"starting,running,failing"`
	Lag   uint64     `json:"lag" doc:"How many records or changes it has yet to deal with."`
	Last  *time.Time `json:"last_sent,omitempty"`

	Sent    uint64 `json:"sent"`
	Dropped uint64 `json:"dropped" doc:"How many its where has left out, and how many logs a target of metrics had no use for."`
	Dead    uint64 `json:"dead" doc:"How many dead letters it has made."`
	Missed  uint64 `json:"missed" doc:"How many changes of entities were dropped unread, since too many waited, and how many records an OTLP server rejected without naming them."`
	// LastRefusal stays once the rest flow again.
	LastRefusal string `json:"last_refusal,omitempty" doc:"Why the last dead letter was made, or the last record rejected."`
	Error       string `json:"error,omitempty" doc:"Why it is failing."`
}
