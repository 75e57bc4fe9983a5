package objects_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"testing"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/internal/data/s3"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAFolderKeepsTheStoresPromises(t *testing.T) {
	folder, err := objects.MakeFolder(t.TempDir())
	check(t, err)
	conform(t, folder)
	if objects.Write(t.Context(), folder, "../outside", nil) == nil {
		t.Error("a name led out of the folder")
	}
}

func TestS3KeepsTheStoresPromises(t *testing.T) {
	store, err := s3.Open(s3.Config{
		URL: "s3://" + testservers.Bucket + "/some/prefix", Endpoint: testservers.S3(t).URL, AccessKey: testservers.AccessKey, SecretKey: testservers.SecretKey,
	})
	check(t, err)
	conform(t, store)
}

func conform(t *testing.T, s objects.Shared) {
	defer s.Close()
	conformGuards(t, s)
	ctx := t.Context()
	listed := func(want string) {
		t.Helper()
		files, err := s.List(ctx, "a")
		if got := fmt.Sprint(files); err != nil || got != want {
			t.Fatalf("the list is %s, %v; want %s", got, err, want)
		}
	}
	listed("[]")
	if _, err := s.Open(ctx, "a/none"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
	check(t, objects.Write(ctx, s, "a/date=1/x y", []byte("old")))
	check(t, objects.Write(ctx, s, "ab/other", []byte("1")))
	old, err := s.Open(ctx, "a/date=1/x y")
	check(t, err)
	defer old.Close()

	large := make([]byte, 9<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	begin := func(name string) objects.Draft {
		draft, err := s.Create(ctx, name)
		check(t, err)
		t.Cleanup(draft.Discard)
		_, err = draft.Write(large)
		check(t, err)
		return draft
	}
	replacement, abandoned := begin("a/date=1/x y"), begin("a/left")
	listed("[{a/date=1/x y 3}]")
	check(t, s.Tidy(ctx, "a/le"))
	if abandoned.Commit() == nil {
		t.Error("a draft outlived Tidy")
	}
	check(t, replacement.Commit())
	if got, err := objects.Read(ctx, s, "a/date=1/x y", 1<<30); err != nil || !bytes.Equal(got, large) {
		t.Errorf("read %d bytes, %v", len(got), err)
	}
	text := make([]byte, 3)
	if _, err := old.ReadAt(text, 0); string(text) != "old" && !errors.Is(err, objects.ErrReplaced) {
		t.Errorf("the file that was open reads %q, %v", text, err)
	}
	check(t, s.Remove(ctx, "a/date=1/x y"))
	check(t, s.Remove(ctx, "a/date=1/x y"))
	listed("[]")
}

// conformGuards pauses a writer just after it has confirmed its turn, and lets the next one work meanwhile.
func conformGuards(t *testing.T, s objects.Shared) {
	ctx, ok := t.Context(), func() error { return nil }
	put := func(name string, data []byte, guard objects.Guard) error {
		draft, err := s.CreateIf(ctx, name, guard)
		check(t, err)
		return objects.Fill(draft, data)
	}
	read := func(name string) (text, version string) {
		data, version, err := objects.ReadVersion(ctx, s, name, 100)
		if !errors.Is(err, fs.ErrNotExist) {
			check(t, err)
		}
		return string(data), version
	}
	small, large := []byte("stale"), make([]byte, 9<<20)
	for name, c := range map[string]struct {
		exists bool
		change func(string, objects.Guard) error
	}{
		"g/create":        {false, func(name string, g objects.Guard) error { return put(name, small, g) }},
		"g/create-large":  {false, func(name string, g objects.Guard) error { return put(name, large, g) }},
		"g/replace":       {true, func(name string, g objects.Guard) error { return put(name, small, g) }},
		"g/replace-large": {true, func(name string, g objects.Guard) error { return put(name, large, g) }},
		"g/remove":        {true, func(name string, g objects.Guard) error { return s.RemoveIf(ctx, name, g) }},
	} {
		if c.exists {
			check(t, put(name, []byte("first"), objects.Guard{Confirm: ok}))
		}
		_, version := read(name)
		deposed := errors.New("deposed")
		if err := c.change(name, objects.Guard{Version: version, Confirm: func() error { return deposed }}); !errors.Is(err, deposed) {
			t.Errorf("%s out of turn gave %v", name, err)
		}
		err := c.change(name, objects.Guard{Version: version, Confirm: func() error {
			check(t, s.Tidy(ctx, "g/"))
			check(t, put(name, []byte("successor"), objects.Guard{Version: version, Confirm: ok}))
			return nil
		}})
		if text, _ := read(name); err == nil || text != "successor" {
			t.Errorf("%s after a pause gave %v, and left %q", name, err, text)
		}
		if err := c.change(name, objects.Guard{Version: version, Confirm: ok}); !errors.Is(err, objects.ErrReplaced) {
			t.Errorf("%s of an old version gave %v", name, err)
		}
		_, version = read(name)
		check(t, c.change(name, objects.Guard{Version: version, Confirm: ok}))
		if text, _ := read(name); text == "successor" {
			t.Errorf("%s in turn did nothing", name)
		}
	}
}
