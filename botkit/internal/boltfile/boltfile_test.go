package boltfile

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, path string) *File {
	t.Helper()
	f, err := Open(path)
	check(t, err)
	if f.db != nil {
		f.db.NoSync = true
	}
	return f
}

// churn makes changes of every kind, which leave branches, long values, and buckets large and small.
func churn(t testing.TB, f *File, random *rand.Rand, changes int) {
	t.Helper()
	check(t, f.Update(func(tx *Tx) error {
		for range changes {
			key := fmt.Append(nil, "key", random.IntN(100))
			value := bytes.Repeat(key, random.IntN(4)*random.IntN(20))
			inner := fmt.Append(nil, "inner", random.IntN(3))
			switch n := random.IntN(40); {
			case n < 20:
				tx.Bucket([]byte("plain")).Put(key, value)
			case n < 27:
				tx.Bucket([]byte("plain")).Delete(key)
			case n < 38:
				tx.Bucket([]byte("outer")).Bucket(inner).Push(value)
			case n < 39:
				tx.Bucket([]byte("outer")).DeleteBucket(inner)
			default:
				tx.Bucket([]byte("long")).Put([]byte("key"), bytes.Repeat(key, 1000))
			}
		}
		return nil
	}))
}

// contents returns all that bbolt itself finds in a file.
func contents(t testing.TB, f *File) string {
	var text strings.Builder
	var list func(name []byte, b *bbolt.Bucket) error
	list = func(name []byte, b *bbolt.Bucket) error {
		if !bytes.HasPrefix(name, []byte("inner")) && !strings.Contains("plain outer long", string(name)) {
			return nil // the seal, perhaps under a damaged name
		}
		fmt.Fprintf(&text, "%s at %d\n", name, b.Sequence())
		return b.ForEach(func(key, value []byte) error {
			if value == nil {
				return list(key, b.Bucket(key))
			}
			fmt.Fprintf(&text, "%q=%s\n", key, b.Get(key))
			return nil
		})
	}
	check(t, f.View(func(tx *bbolt.Tx) error { return tx.ForEach(list) }))
	return text.String()
}

// used returns the bytes of a file that has been written often, and its contents.
func used(t testing.TB) (data []byte, held string) {
	path := filepath.Join(t.TempDir(), "db")
	random := rand.New(rand.NewPCG(1, 1))
	for range 30 {
		f := open(t, path)
		check(t, f.Damage())
		churn(t, f, random, 20)
		held = contents(t, f)
		check(t, f.Close())
	}
	data, err := os.ReadFile(path)
	check(t, err)
	return data, held
}

func TestAHarmedFileIsGivenUpOrHoldsWhatItDid(t *testing.T) {
	whole, held := used(t)
	path := filepath.Join(t.TempDir(), "db")
	random := rand.New(rand.NewPCG(2, 2))
	pageSize, noticed := os.Getpagesize(), 0
	for i := range 1000 {
		data := bytes.Clone(whole)
		at := random.IntN(len(data))
		switch i % 10 {
		case 0:
			data = data[:at]
		case 1:
			clear(data[at:min(at+512, len(data))])
		case 2:
			data[at] ^= 1 << random.IntN(8)
		default: // the start of a page has the numbers that bbolt follows
			at = at/pageSize*pageSize + random.IntN(100)
			data[at] ^= 1 << random.IntN(8)
		}
		check(t, os.WriteFile(path, data, 0o600))
		f := open(t, path)
		if f.Damage() != nil {
			noticed++
			continue
		}
		if contents(t, f) != held {
			t.Fatalf("harm %d, at byte %d, changed the contents unnoticed", i, at)
		}
		churn(t, f, random, 20)
		check(t, f.Close())
		if _, err := verify(path); err != nil {
			t.Fatalf("after harm %d, at byte %d, a write spoiled the file: %v", i, at, err)
		}
	}
	if noticed == 0 {
		t.Fatal("no harm was noticed")
	}
}

func TestAFileStaysGoodWhenAVersionWithNoChecksumsWritesToIt(t *testing.T) {
	data, _ := used(t)
	path := filepath.Join(t.TempDir(), "db")
	check(t, os.WriteFile(path, data, 0o600))
	db, err := bbolt.Open(path, 0o600, nil)
	check(t, err)
	check(t, db.Update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte("plain")).Put([]byte("older"), []byte("version")) }))
	check(t, db.Close())
	for range 2 {
		f := open(t, path)
		check(t, f.Damage())
		churn(t, f, rand.New(rand.NewPCG(3, 3)), 5)
		check(t, f.Close())
	}
}

func FuzzAnyBytesAreWalkedToAnEnd(f *testing.F) {
	data, _ := used(f)
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		visited := 0
		w := &walker{visit: func(_, key, value []byte) { visited += len(key) + len(value) }}
		_ = w.walk(bytes.NewReader(data), uint64(len(data)))
		if visited > len(data) {
			t.Fatalf("%d bytes were visited in a file of %d", visited, len(data))
		}
	})
}
