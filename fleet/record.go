package fleet

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"
)

// Limits on records and streams.
const (
	// MaxRecord is the size of one record's own fields, as compact JSON.
	MaxRecord = 1 << 20
	// MaxRecordDepth is how deeply a record's objects and arrays may nest.
	MaxRecordDepth = 64
	// MaxBatch is the size of one batch as JSON Lines, and of one request that publishes.
	MaxBatch = 8 << 20
	// MaxBatchRecords is the number of records, and of dead letters, in one batch.
	MaxBatchRecords = 100_000
	// MaxStreams is the number of streams in one fleet.
	MaxStreams = 1000
	// MaxStreamName is the length of the name of a stream or a group.
	MaxStreamName = 63
)

// The fields that the relay adds to each record. A record cannot bring its own.
const (
	FieldBot  = "_bot"
	FieldTime = "_time"
	FieldSeq  = "_seq"
)

// IsAddedField reports whether a name is that of a field which the relay adds.
func IsAddedField(name string) bool {
	return name == FieldBot || name == FieldTime || name == FieldSeq
}

// EventsStream is the stream of what happens to the fleet. Only the relay writes to it.
const EventsStream = "_events"

// The types of events about streams.
const (
	EventStreamFull     = "stream.full"
	EventStreamGap      = "stream.gap"
	EventStreamReplayed = "stream.replayed"
	EventGroupDeleted   = "group.deleted"
)

// CheckStreamName returns an error unless name can be a stream that users write to.
// Such a name is safe as a folder on any file system.
func CheckStreamName(name string) error {
	if name == EventsStream {
		return Invalid("only the relay writes to %s", EventsStream)
	}
	return checkDataName("stream", name)
}

// CheckGroupName returns an error unless name can be a group of workers.
func CheckGroupName(name string) error { return checkDataName("group", name) }

func checkDataName(what, name string) error {
	const first = "abcdefghijklmnopqrstuvwxyz0123456789"
	if name == "" || len(name) > MaxStreamName || !strings.Contains(first, name[:1]) || strings.Trim(name, first+"_-") != "" {
		return Invalid("%q cannot be the name of a %s", Clip(name, 80), what).
			WithHint("use up to %d lower-case letters, digits, _ and -, and begin with a letter or a digit", MaxStreamName)
	}
	return nil
}

// Record is a JSON object on a stream. As JSON it is its own fields, with _bot, _time and _seq.
type Record struct {
	// Bot is who wrote it: a bot's name, device:NAME, user:NAME or relay:COLLECTOR.
	Bot  string
	Time time.Time
	// Seq grows along a stream, from 1. It may skip numbers.
	Seq uint64
	// Data is the record's own fields: one object, on one line.
	Data json.RawMessage
}

// AppendJSON adds the record to buf, without a newline. Its own fields are copied as they are.
func (r *Record) AppendJSON(buf []byte) []byte {
	// A writer's name is plain ASCII, which Go and JSON quote alike.
	buf = strconv.AppendQuote(append(buf, `{"_bot":`...), r.Bot)
	buf = r.Time.UTC().AppendFormat(append(buf, `,"_time":"`...), "2006-01-02T15:04:05.000000Z")
	buf = strconv.AppendUint(append(buf, `","_seq":`...), r.Seq, 10)
	fields := bytes.TrimSpace(bytes.TrimPrefix(bytes.TrimSpace(r.Data), []byte("{")))
	if len(fields) <= len("}") {
		return append(buf, '}')
	}
	return append(append(buf, ','), fields...)
}

// MarshalJSON implements json.Marshaler.
func (r Record) MarshalJSON() ([]byte, error) { return r.AppendJSON(nil), nil }

// UnmarshalJSON reads what AppendJSON wrote.
func (r *Record) UnmarshalJSON(text []byte) error {
	rest, isRecord := bytes.CutPrefix(text, []byte(`{"_bot":"`))
	bot, rest, _ := bytes.Cut(rest, []byte(`","_time":"`))
	when, rest, _ := bytes.Cut(rest, []byte(`","_seq":`))
	end := bytes.IndexAny(rest, ",}")
	if !isRecord || end < 0 {
		return errors.New("a record must begin with _bot, _time and _seq")
	}
	seq, err := strconv.ParseUint(string(rest[:end]), 10, 64)
	fields := bytes.TrimPrefix(rest[end:], []byte(","))
	*r = Record{Bot: string(bot), Seq: seq, Data: append(append(make([]byte, 0, len(fields)+1), '{'), fields...)}
	return errors.Join(err, r.Time.UnmarshalText(when))
}

// DeadLetter is what could not become a record, or could not be worked on. It is
// the Data of the records that a stream's dead letters are read as.
type DeadLetter struct {
	Reason string `json:"reason"`
	// Text is what was read. It is withheld if the collector has `drop` or `where`.
	Text string `json:"text,omitempty"`
	// Base64 has the very bytes if they are not UTF-8. Text then spells each that is not as \xNN.
	Base64 string `json:"base64,omitempty"`
	// Time is the own time of a record that failed the schema, if it could be read.
	Time      time.Time `json:"time,omitzero"`
	Collector string    `json:"collector,omitempty"`
	// Group gave up on the record numbered Seq, after Attempts.
	Group    string `json:"group,omitempty"`
	Seq      uint64 `json:"seq,omitempty"`
	Attempts int    `json:"attempts,omitempty"`
}

// Stream is the state of a stream. An identity that is narrowed to some bots is told only its name and settings.
type Stream struct {
	Name    string     `json:"name"`
	Records uint64     `json:"records" doc:"How many it holds now."`
	LastSeq uint64     `json:"last_seq"`
	Bytes   int64      `json:"bytes" doc:"Its size on the relay's disk."`
	Quota   int64      `json:"quota"`
	Retain  string     `json:"retain" example:"7d"`
	Rate    float64    `json:"rate" doc:"Records a second, over the last ten seconds."`
	Last    *time.Time `json:"last_record,omitempty" doc:"When the newest record arrived."`
	Backlog uint64     `json:"backlog" doc:"How many records its slowest reader has yet to read."`
	Slowest string     `json:"slowest,omitempty" doc:"That reader: lake, or group:NAME."`
	Dead    uint64     `json:"dead" doc:"How many dead letters it holds."`
	Gaps    uint64     `json:"gaps" doc:"How often a collector found that data had vanished unread, or the relay that its disk had lost some."`
	Lost    uint64     `json:"lost" doc:"How many records damage to the relay's disk has taken from it, as far as that can be told."`
	Untimed uint64     `json:"untimed" doc:"How many of its records have a time field that is missing or could not be read."`
	Erased  uint64     `json:"erased,omitempty" doc:"How many erased records it still has the bytes of. No reader is given them."`
	// Warnings say that it is full, or held past its retention and by which reader, or give an example of Untimed.
	Warnings []string `json:"warnings"`
}

// Published is the answer to a request that publishes. Its records are on disk.
type Published struct {
	Stream         string `json:"stream"`
	Records        int    `json:"records"`
	FirstSeq       uint64 `json:"first_seq"`
	LastSeq        uint64 `json:"last_seq"`
	Repeat         bool   `json:"repeat,omitempty" doc:"An earlier request with this idempotency key stored them."`
	Untimed        int    `json:"untimed,omitempty" doc:"How many have a time field that is missing or could not be read."`
	UntimedExample string `json:"untimed_example,omitempty" doc:"The first such value, and the way to have it read."`
}

// Replayed is what came of replaying a stream's dead letters.
type Replayed struct {
	Stream   string `json:"stream"`
	Replayed int    `json:"replayed"`
	Kept     int    `json:"kept" doc:"How many still cannot be records, and stay dead letters."`
}

// Group is the state of a group of workers, which share the records of a stream.
type Group struct {
	Stream   string `json:"stream"`
	Name     string `json:"name"`
	Workers  int    `json:"workers"`
	Lag      uint64 `json:"lag" doc:"How many records it has yet to finish, with those that are running or retrying."`
	Running  int    `json:"running"`
	Retrying int    `json:"retrying"`
	Done     uint64 `json:"done"`
	Dead     uint64 `json:"dead" doc:"How many records it has given up on."`
	// LastError is why the latest attempt that failed did so.
	LastError string `json:"last_error,omitempty"`
}

// Reply is what a worker answered to a request.
type Reply struct {
	Seq    uint64 `json:"seq" doc:"The request's place in the stream."`
	Group  string `json:"group"`
	Output string `json:"output"`
	Error  string `json:"error,omitempty" doc:"Set if the group gave up on the request."`
}

// Limits and defaults of a group of workers.
const (
	// MaxConcurrency is how many records one worker may have at once.
	MaxConcurrency = 1000
	// MaxAttempts is the most that a group may give one record.
	MaxAttempts     = 10_000
	DefaultAttempts = 5
	// The wait after a failed attempt doubles each time, up to MaxBackoff or the first wait if that is longer.
	DefaultBackoff = time.Second
	MaxBackoff     = 5 * time.Minute
	// How long a request waits for its reply.
	DefaultReplyWait = 30 * time.Second
	MaxReplyWait     = 24 * time.Hour
)
