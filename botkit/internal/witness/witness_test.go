package witness

import (
	"bytes"
	"log/slog"
	"os"
	"slices"
	"testing"

	"github.com/edgectl/edgectl/internal/wire"
)

func TestDamageCostsOnlyTheRevocationsThatItHitsAndIsMended(t *testing.T) {
	dir, quiet := t.TempDir(), slog.New(slog.DiscardHandler)
	sent := []wire.Revocation{{Serial: 1}, {Serial: 2, Admission: [32]byte{2}}, {Serial: 3, Signature: [64]byte{3}}, {Serial: 4}}
	w := Open(dir, quiet)
	w.Keep(&wire.Revocations{Items: sent[:1]})
	w.Keep(&wire.Revocations{Items: sent})
	data, err := os.ReadFile(w.path)
	if err != nil {
		t.Fatal(err)
	}
	data[20] ^= 1
	if err := os.WriteFile(w.path, data[:len(data)-1], 0o600); err != nil {
		t.Fatal(err)
	}
	w = Open(dir, quiet)
	if kept := w.list.All(); !slices.Equal(kept, sent[1:3]) {
		t.Errorf("it kept %v", kept)
	}
	w.Keep(&wire.Revocations{Items: sent})
	if kept := Open(dir, quiet).list.All(); !slices.Equal(kept, sent) {
		t.Errorf("once filled again it has %v", kept)
	}
}

func FuzzFile(f *testing.F) {
	f.Add(encode([]wire.Revocation{{Serial: 1}, {Serial: 2}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if items, whole := decode(data); whole != bytes.Equal(encode(items), data) {
			t.Fatalf("whole is %v of %x", whole, data)
		}
	})
}
