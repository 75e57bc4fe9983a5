package release

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
)

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func diff(t testing.TB, old, next []byte) []byte {
	t.Helper()
	var delta, made bytes.Buffer
	if err := Diff(&delta, old, next); err != nil {
		t.Fatal(err)
	}
	if err := Patch(&made, bytes.NewReader(old), bytes.NewReader(delta.Bytes())); err != nil || !bytes.Equal(made.Bytes(), next) {
		t.Fatalf("from %d bytes to %d, the patch made %d other bytes, with %v", len(old), len(next), made.Len(), err)
	}
	return delta.Bytes()
}

func TestADeltaRebuildsAnyEdit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 60 {
		old := noise(byte(round), random.IntN(1<<random.IntN(17)))
		next := slices.Clone(old)
		for range random.IntN(8) {
			from := random.IntN(len(next) + 1)
			to := from + random.IntN(min(len(next)-from, 3000)+1)
			at := random.IntN(len(old) + 1)
			next = slices.Replace(next, from, to, [][]byte{nil, noise(255, to-from), old[at:], make([]byte, 500)}[random.IntN(4)]...)
		}
		diff(t, old, next)
	}
}

func TestCodeThatHasMovedCostsLittle(t *testing.T) {
	old := noise(1, 3*maxStretch)
	next := slices.Insert(slices.Clone(old), 1000, noise(2, 100)...)
	for at := 2000; at < len(next); at += 64 {
		next[at] += 100 // an address
	}
	if size := len(diff(t, old, next)); size > len(next)/100 {
		t.Errorf("the delta has %d bytes", size)
	}
}

func TestWhatFollowsMuchThatIsNewIsStillFound(t *testing.T) {
	old, added := noise(1, 100_000), noise(2, 20*maxMisses)
	if size := len(diff(t, old, slices.Concat(added, old))); size > len(added)+100 {
		t.Errorf("%d new bytes made a delta of %d", len(added), size)
	}
}

func FuzzDiff(f *testing.F) {
	f.Add(noise(1, 200), noise(1, 300))
	f.Add([]byte{}, []byte{1})
	f.Fuzz(func(t *testing.T, old, next []byte) { diff(t, old, next) })
}

// The steps are fuzzed before they are packed, or little would get past zstd.
func FuzzPatch(f *testing.F) {
	f.Add([]byte{0, 10, 1, 1, 3, 7, 'x'})
	f.Add([]byte{0, 0, 1, 0, 0})
	f.Fuzz(func(_ *testing.T, steps []byte) {
		_ = Patch(io.Discard, bytes.NewReader(noise(1, 100)), bytes.NewReader(pack(steps)))
	})
}

func pack(data []byte) []byte {
	var out bytes.Buffer
	z := Compressor(&out)
	_, _ = z.Write(data)
	_ = z.Close()
	return out.Bytes()
}
