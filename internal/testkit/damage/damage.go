// Package damage owns the harms that a disk does to a file, and the test that relays and bots come through each of them.
package damage

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/cespare/xxhash/v2"
)

var (
	seed = flag.Uint64("damage.seed", 1, "picks the sample of cases, and where in each file the harm is done")
	all  = flag.Bool("damage.all", false, "try every case, and not a sample")
)

// blockSize is how much a disk loses at a time.
const blockSize = 4096

// Harm is one thing that can happen to a file.
type Harm string

// The harms.
const (
	Flip   Harm = "flip"
	Cut    Harm = "cut"
	Zero   Harm = "zero"
	Delete Harm = "delete"
)

// Harms lists them all.
var Harms = []Harm{Flip, Cut, Zero, Delete}

// Random returns the source of a test's choices. Each number gives another sequence, which -damage.seed fixes.
func Random(number uint64) *rand.Rand { return rand.New(rand.NewPCG(*seed, number)) }

// Number returns the number that goes with a case's name, under -damage.seed.
func Number(name string) uint64 { return Random(xxhash.Sum64String(name)).Uint64() }

// Sample returns count of the cases, or with -damage.all every one. It goes by their names, as
// they print, so that a file which is there in only some runs does not change the whole sample.
func Sample[Case any](cases []Case, count int) []Case {
	if *all || len(cases) <= count {
		return cases
	}
	return slices.SortedFunc(slices.Values(cases), func(a, b Case) int {
		return cmp.Compare(Number(fmt.Sprint(a)), Number(fmt.Sprint(b)))
	})[:count]
}

// Do harms a file at a random place. The file keeps its time, as it would on a failing disk. An empty one can only be deleted.
func (h Harm) Do(path string, random *rand.Rand) error {
	if h == Delete {
		return os.Remove(path)
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(path)
	if err != nil || len(data) == 0 {
		return err
	}
	at := random.IntN(len(data))
	switch h {
	case Flip:
		data[at] ^= 1 << random.IntN(8)
	case Cut:
		data = data[:at]
	default:
		start := at - at%blockSize
		clear(data[start:min(start+blockSize, len(data))])
	}
	if err := os.WriteFile(path, data, info.Mode()); err != nil {
		return err
	}
	return os.Chtimes(path, info.ModTime(), info.ModTime())
}
