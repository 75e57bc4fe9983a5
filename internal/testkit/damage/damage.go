// Package damage owns the harms that a disk does to a file, and the test that relays and bots come through each of them.
package damage

import (
	"flag"
	"math/rand/v2"
	"os"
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

// Sample returns count of the cases, or with -damage.all every one.
func Sample[Case any](cases []Case, count int) []Case {
	if *all || len(cases) <= count {
		return cases
	}
	sample := make([]Case, count)
	for i, at := range Random(0).Perm(len(cases))[:count] {
		sample[i] = cases[at]
	}
	return sample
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
