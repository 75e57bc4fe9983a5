package journald

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

// maxEntry is how much of a line is kept: enough for the check to find it too large.
const maxEntry = 2 * fleet.MaxRecord

// trusted names the fields that the journal adds itself and that are kept.
var trusted = map[string]string{
	"_SYSTEMD_UNIT": "unit", "_PID": "pid", "_UID": "uid", "_COMM": "command", "_HOSTNAME": "hostname", "_BOOT_ID": "boot_id",
}

// entry has a record, or else a dead letter.
type entry struct {
	cursor string
	time   time.Time
	record []byte
	dead   pipe.Dead
	origin origin
}

// parse turns a line of journalctl's JSON into a record with plain, lower-case names.
func parse(line []byte) (e entry) {
	object, err := format.Check(line)
	if err != nil {
		if len(line) == maxEntry {
			err = format.ErrLarge
		}
		return entry{dead: pipe.Dead{Reason: err.Error(), Text: string(line[:min(len(line), pipe.MaxDeadText+1)])}}
	}
	var names []string
	var values [][]byte
	own := 0
	for key, value := range format.Fields(object) {
		name := format.Unquote(key)
		if field := e.origin.field(name); field != nil && value[0] == '"' {
			*field = string(format.Unquote(value))
		}
		switch {
		case string(name) == "__CURSOR" && value[0] == '"':
			e.cursor = string(format.Unquote(value))
		case string(name) == "__REALTIME_TIMESTAMP":
			if micros, err := strconv.ParseInt(string(bytes.Trim(value, `"`)), 10, 64); err == nil {
				e.time = time.UnixMicro(micros)
			}
		case trusted[string(name)] != "":
			// These go first, so that a program's own UNIT or PID cannot pass for them.
			names, values = slices.Insert(names, own, trusted[string(name)]), slices.Insert(values, own, value)
			own++
		case !bytes.HasPrefix(name, []byte("_")):
			names, values = append(names, string(bytes.ToLower(name))), append(values, value)
		}
	}
	record := append(make([]byte, 0, len(object)), '{')
	for i, name := range format.Distinct(names) {
		record = appendValue(format.AppendKey(record, name), values[i], name == "priority" || name == "pid" || name == "uid")
	}
	if len(record) >= fleet.MaxRecord {
		e.dead = pipe.Dead{Reason: format.ErrLarge.Error(), Text: string(line)}
		return e
	}
	e.record = append(record, '}')
	return e
}

// appendValue undoes journalctl's way of writing text with control characters, as an array of bytes.
func appendValue(dst, value []byte, numeric bool) []byte {
	if numeric && value[0] == '"' && format.IsNumber(value[1:len(value)-1]) {
		return append(dst, value[1:len(value)-1]...)
	}
	if value[0] != '[' {
		return append(dst, value...)
	}
	var text []byte
	for item := range format.Items(value) {
		c, err := strconv.ParseUint(string(item), 10, 8)
		if err != nil {
			return append(dst, value...) // a field that was given several times
		}
		text = append(text, byte(c))
	}
	return format.AppendText(dst, text)
}
