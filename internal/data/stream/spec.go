// Package stream owns a stream's entry in the fleet file, and what it asks of each record.
package stream

import (
	"time"

	"github.com/dustin/go-humanize"

	"github.com/edgectl/edgectl/fleet"
)

// What a stream has unless its spec says otherwise.
const (
	DefaultRetain = 7 * 24 * time.Hour
	DefaultQuota  = 10 << 30
)

const minQuota, maxQuota = 1 << 20, 1 << 50

// Spec is a stream's entry in the fleet file. Every field is optional.
type Spec struct {
	// Time is the field that holds a record's own time.
	Time string `json:"time,omitempty" yaml:"time,omitempty"`
	// TimeFormat is how that field is written, as for strftime.
	TimeFormat string `json:"time_format,omitempty" yaml:"time_format,omitempty"`
	// Zone is that of times which name none: an IANA name, or WritersZone. It is UTC by default.
	Zone string `json:"zone,omitempty" yaml:"zone,omitempty"`
	// Retain is how long records stay in the stream, and LakeRetain in the lake.
	Retain     string `json:"retain,omitempty" yaml:"retain,omitempty"`
	LakeRetain string `json:"lake_retain,omitempty" yaml:"lake_retain,omitempty"`
	// Quota is how much of the relay's disk the stream may take.
	Quota string `json:"quota,omitempty" yaml:"quota,omitempty"`
	// Schema is a JSON Schema that each record must meet.
	Schema map[string]any `json:"schema,omitempty" yaml:"schema,omitempty"`
}

// Settings are a Spec that has been checked, with its defaults. They never change.
type Settings struct {
	Time   string
	Retain time.Duration
	// LakeRetain is zero if the lake keeps everything.
	LakeRetain  time.Duration
	Quota       int64
	schema      *schema
	timeFormat  *timeFormat
	zone        Zone
	writersZone bool
}

// KeyError is a fault in the value of one key of a Spec.
type KeyError struct {
	Key string
	Err error
}

func (e *KeyError) Error() string { return e.Key + ": " + e.Err.Error() }
func (e *KeyError) Unwrap() error { return e.Err }

// Check returns the spec's first fault, as a *KeyError.
func (s Spec) Check() error {
	_, err := s.Settings()
	return err
}

// Settings checks the spec, and returns what it means.
func (s Spec) Settings() (*Settings, error) {
	settings := &Settings{Time: s.Time, writersZone: s.Zone == WritersZone}
	var err error
	if s.Time == "" && (s.TimeFormat != "" || s.Zone != "") {
		return nil, &KeyError{"time", fleet.Invalid("time_format and zone are for the field that time names").WithHint("add it, as in `time: measured_at`")}
	}
	if settings.timeFormat, err = compileTimeFormat(s.TimeFormat); err != nil {
		return nil, &KeyError{"time_format", err}
	}
	if settings.zone, err = loadZone(s.Zone); err != nil {
		return nil, &KeyError{"zone", err}
	}
	if settings.Retain, err = retention(s.Retain, DefaultRetain); err != nil {
		return nil, &KeyError{"retain", err}
	}
	if settings.LakeRetain, err = retention(s.LakeRetain, 0); err != nil {
		return nil, &KeyError{"lake_retain", err}
	}
	if settings.Quota, err = quota(s.Quota); err != nil {
		return nil, &KeyError{"quota", err}
	}
	if len(s.Schema) > 0 {
		if settings.schema, err = compile(s.Schema); err != nil {
			return nil, &KeyError{"schema", err}
		}
	}
	return settings, nil
}

func retention(text string, otherwise time.Duration) (time.Duration, error) {
	if text == "" {
		return otherwise, nil
	}
	d, err := fleet.ParseDuration(text)
	if err == nil && d < time.Second {
		return 0, fleet.Invalid("%s would keep nothing", text).WithHint("write 1s or more, or leave it out")
	}
	return d, err
}

func quota(text string) (int64, error) {
	if text == "" {
		return DefaultQuota, nil
	}
	size, err := humanize.ParseBytes(text)
	if err != nil || size < minQuota || size > maxQuota {
		return 0, fleet.Invalid("%q is not a size from 1MiB to 1PiB", fleet.Clip(text, 80)).WithHint("write it like 500MiB or 20GiB")
	}
	return int64(size), nil
}
