package connector

import (
	"encoding/json"
	"fmt"
)

const positionFormat = 1

type stamped[T any] struct {
	Format int `json:"format"`
	At     *T  `json:"at"`
}

// Position encodes a source's position, with the version of its format.
func Position[T any](at *T) []byte {
	data, _ := json.Marshal(stamped[T]{positionFormat, at}) // positions are plain data
	return data
}

// AppendPosition appends what Position would return, for a source that has a quicker way to append the JSON of its own part.
func AppendPosition(out []byte, appendOwn func([]byte) []byte) []byte {
	out = fmt.Appendf(out, `{"format":%d,"at":`, positionFormat)
	return append(appendOwn(out), '}')
}

// Resume decodes what Position returned. No position gives the zero value.
func Resume[T any](position []byte) (at T, err error) {
	if len(position) == 0 {
		return at, nil
	}
	stored := stamped[T]{At: &at}
	if json.Unmarshal(position, &stored) != nil || stored.Format != positionFormat {
		err = fmt.Errorf("the saved position is not in format %d, which this version reads; upgrade, or rename the collector to start afresh", positionFormat)
	}
	return at, err
}
