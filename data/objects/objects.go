// Package objects owns places that hold whole files by name: a folder here, and S3 in its own package.
// A file appears, or replaces another, all at once or not at all.
package objects

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
)

// Store is a place for files. Names are relative and have forward slashes.
type Store interface {
	// List returns the files under a folder, at any depth, by name. A folder that is not there has none.
	List(ctx context.Context, folder string) ([]Info, error)
	// Open fails with fs.ErrNotExist if there is no such file. It can be read until ctx ends.
	Open(ctx context.Context, name string) (Object, error)
	// Create begins a file, which no reader sees until it is committed.
	Create(ctx context.Context, name string) (Draft, error)
	// Remove succeeds also if there is no such file.
	Remove(ctx context.Context, name string) error
	// Tidy drops the drafts that a crash left, of files whose names begin with prefix.
	Tidy(ctx context.Context, prefix string) error
	// Locate returns a name as other programs know it.
	Locate(name string) string
	Close() error
}

// Info describes a file.
type Info struct {
	Name string
	Size int64
}

// Sort puts files in the order that List gives.
func Sort(files []Info) {
	slices.SortFunc(files, func(a, b Info) int { return cmp.Compare(a.Name, b.Name) })
}

// ErrReplaced is the failure to read on in a file, or to change it under a Guard, once another has replaced it.
var ErrReplaced = errors.New("the file was replaced meanwhile")

// Object is one version of a file.
type Object interface {
	io.ReaderAt
	io.Closer
	Size() int64
	// Version is for a Guard.
	Version() string
}

// Draft is a file that is being written.
type Draft interface {
	io.Writer
	// Commit makes the file durable, and puts it in place.
	Commit() error
	// Discard drops it, unless it was committed.
	Discard()
}

// Write stores a small file.
func Write(ctx context.Context, s Store, name string, data []byte) error {
	draft, err := s.Create(ctx, name)
	if err != nil {
		return err
	}
	return Fill(draft, data)
}

// Fill commits a draft with all of its data.
func Fill(draft Draft, data []byte) error {
	defer draft.Discard()
	if _, err := draft.Write(data); err != nil {
		return err
	}
	return draft.Commit()
}

// Read returns up to limit bytes of a file.
func Read(ctx context.Context, s Store, name string, limit int64) ([]byte, error) {
	data, _, err := ReadVersion(ctx, s, name, limit)
	return data, err
}

// ReadVersion is Read that says which version it read.
func ReadVersion(ctx context.Context, s Store, name string, limit int64) (data []byte, version string, err error) {
	object, err := s.Open(ctx, name)
	if err != nil {
		return nil, "", err
	}
	defer object.Close()
	data = make([]byte, min(limit, object.Size()))
	_, err = io.ReadFull(io.NewSectionReader(object, 0, object.Size()), data)
	return data, object.Version(), err
}
