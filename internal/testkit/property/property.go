// Package property owns the seed of property tests, so that each run of them tries the same cases.
package property

import (
	"flag"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

// seed goes through rapid's flag, which is its only setting for one.
var seed = sync.OnceValue(func() error {
	if given := flag.Lookup("rapid.seed").Value; given.String() == "0" {
		return given.Set("1")
	}
	return nil
})

// Check is rapid.Check with a fixed seed. -rapid.seed=N or RAPID_SEED tries other cases.
func Check(t *testing.T, holds func(*rapid.T)) {
	t.Helper()
	if err := seed(); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, holds)
}
