package fleet

import "encoding/json"

// LakeDownload ends the download of a stream's Parquet files, and says what they amount to.
type LakeDownload struct {
	Stream string `json:"stream"`
	// Files are those that arrived whole, such as date=2026-03-01/NAME.parquet. One of them has every column and no row.
	Files []string `json:"files"`
	Bytes int64    `json:"bytes"`
	// View says how to put together a field that has had several types, as edgectl.view does in _common_metadata.
	View json.RawMessage `json:"view"`

	// Faults are the files whose rows are left out, all or some.
	Faults []LakeFault `json:"faults,omitempty"`
	// Unwritten counts the records that are left out because the lake cannot be written, and WriteError says why not.
	Unwritten  uint64 `json:"unwritten,omitempty"`
	WriteError string `json:"write_error,omitempty"`
}

// Partial reports whether the files lack records that the stream has had.
func (d *LakeDownload) Partial() bool { return len(d.Faults) > 0 || d.Unwritten > 0 }
