package fleet

import (
	"errors"
	"net/http"
	"time"
)

// Limits of the lake and of search.
const (
	// MaxColumns is the number of columns at which a stream's new fields get none, and share RestColumn.
	MaxColumns = 1000
	// MaxColumnName is the length of a field's name that gets a column.
	MaxColumnName = 200
	// MaxSearchKept is the size of the records that a search with a limit returns.
	MaxSearchKept = 64 << 20
)

// RestColumn holds, as a JSON object, the fields of a record that have no column.
const RestColumn = "_rest"

// EventLakeFailed says that a stream's records cannot be written to the lake, and wait in the stream.
const EventLakeFailed = "lake.failed"

// EventLakeAdopted says that an admin has made a place the fleet's lake.
const EventLakeAdopted = "lake.adopted"

// EventLakeDamaged says that a file of the lake has been found damaged or missing.
const EventLakeDamaged = "lake.damaged"

// EventLakeMended says that an admin has had a file of the lake written again, or has accepted the loss of its rows.
const EventLakeMended = "lake.mended"

// LakeStream is what the lake holds of one stream.
type LakeStream struct {
	Stream string `json:"stream"`
	// Location is the stream's folder, on the relay's machine or on S3.
	Location string     `json:"location"`
	Files    int        `json:"files"`
	Rows     int64      `json:"rows"`
	Bytes    int64      `json:"bytes"`
	Oldest   *time.Time `json:"oldest,omitempty"`
	Newest   *time.Time `json:"newest,omitempty"`
	Pending  uint64     `json:"pending" doc:"How many records wait in the stream to be written."`
	Retain   string     `json:"retain,omitempty" doc:"Absent if the lake keeps everything."`
	Error    string     `json:"error,omitempty" doc:"Why the lake cannot be written or read."`
	// Faults are those that are known. Only a check reads every byte.
	Faults []LakeFault `json:"faults,omitempty" doc:"Files that are damaged or missing. Their rows are not counted."`
}

// LakeHarm is what has happened to a file of the lake.
type LakeHarm string

// The harms. A file that is incomplete can be read, and lacks some of the rows that it had.
const (
	LakeMissing    LakeHarm = "missing"
	LakeDamaged    LakeHarm = "damaged"
	LakeIncomplete LakeHarm = "incomplete"
)

// LakeOutcome is what a check says can be done about a fault, or what a mend did.
type LakeOutcome string

// The outcomes.
const (
	// LakeMendable is a fault that a mend would put right with no loss, and LakeMended one that it has.
	LakeMendable LakeOutcome = "mendable"
	LakeMended   LakeOutcome = "mended"
	// LakeLost is a file with rows that the stream no longer holds, and LakeAccepted one whose loss has just been accepted.
	LakeLost     LakeOutcome = "lost"
	LakeAccepted LakeOutcome = "accepted"
)

// LakeFault is a file of the lake that is not as it was written.
type LakeFault struct {
	Stream string `json:"stream,omitempty" doc:"Absent for _lake.json."`
	// File is on the relay's machine or on S3. It is the stream's folder for rows whose file is not known.
	File string     `json:"file"`
	Harm LakeHarm   `json:"harm" enum:"missing,damaged,incomplete"`
	Rows int64      `json:"rows,omitempty" doc:"How many it had. Absent if that is not known, or if it is no Parquet file."`
	From *time.Time `json:"from,omitempty" doc:"With to, it bounds the _time of its rows."`
	To   *time.Time `json:"to,omitempty"`
	// These are set by a check or a mend.
	Outcome LakeOutcome `json:"outcome,omitempty" enum:"mendable,mended,lost,accepted"`
	Gone    int64       `json:"gone,omitempty" doc:"How many of its rows are neither in the file nor in the stream, if that is known."`
}

// LakeCheck is what a check or a mend found.
type LakeCheck struct {
	Files  int         `json:"files" doc:"How many Parquet files were checked."`
	Faults []LakeFault `json:"faults"`
}

// StatusPartial is that of the Problem with which a search or a scan ends, if a file that may have had matches is damaged or missing.
const StatusPartial = http.StatusGone

// PartialHeader names those files, in the answer to a search, if they are known before its first record is sent.
const PartialHeader = "Edgectl-Partial"

// IsPartial reports whether an error says that a search or a scan gave all that it could read, which may not be all that there was.
func IsPartial(err error) bool {
	problem, ok := errors.AsType[*Problem](err)
	return ok && problem.Status == StatusPartial
}

// Overdue is what a stream's lake_retain would delete now, were the relay not held.
type Overdue struct {
	Stream string `json:"stream"`
	Keep   string `json:"keep" doc:"The stream's lake_retain."`
	Files  int    `json:"files"`
	Rows   int64  `json:"rows"`
	Bytes  int64  `json:"bytes"`
	// From and To bound the _time of the rows.
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// LakeColumn is a column of a stream's view.
type LakeColumn struct {
	Name string `json:"name"`
	Type string `json:"type" enum:"boolean,int64,decimal,double,string,json,timestamptz"`
	// Field differs from Name if the field has had several types, or its name was taken.
	Field string `json:"field" doc:"The field whose values it holds."`
}

// LakeView is a DuckDB statement that makes a view of a stream.
type LakeView struct {
	Stream string `json:"stream"`
	SQL    string `json:"sql"`
	// Faults matter because DuckDB cannot tell that a file is missing.
	Faults []LakeFault `json:"faults,omitempty" doc:"Files that are known to be damaged or missing. Answers from the view are then partial."`
}
