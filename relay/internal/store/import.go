package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// unfinishedLog is on a cluster from before the first write of Fill until after its last.
	unfinishedLog = "unfinished"
	// unfinishedSuffix makes the name of the folder in which Fill works.
	unfinishedSuffix = ".unfinished"
)

// Import adds what Export wrote to an empty store. Each entry of a log keeps its number and its time.
func (s *Store) Import(ctx context.Context, r io.Reader) error {
	var st *stream
	for frames := wire.NewReader(r, exportKinds, MaxEntry+headerRoom); ; {
		frame, err := frames.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		switch f := frame.(type) {
		case *streamFrame:
			if !slices.Contains([]kind{logKind, tableKind, blobsKind}, f.kind) {
				return fmt.Errorf("it has a %q, which this version does not know", fleet.Clip(string(f.kind), 40))
			} else if f.first == 1 {
				f.first = 0
			}
			st, err = s.open(ctx, f.shape)
		case *messageFrame:
			if st == nil {
				return wire.ErrMalformed
			} else if st.kind != logKind {
				f.Time = time.Time{}
			} else if f.key != lostKey && f.Time.After(s.imported) {
				s.imported = f.Time
			}
			if _, err = st.put(f.message); err != nil {
				err = s.wrote(st.String(), err)
			}
		}
		if err != nil {
			return err
		}
	}
}

// Imported returns the time of the newest entry that Import has added, or zero.
func (s *Store) Imported() time.Time { return s.imported }

// Fill makes a store in dir, which must be empty if it exists, all at once or not at all. It syncs once, at the end.
func Fill(dir string, log *slog.Logger, fill func(*Store) error) (err error) {
	work := dir + unfinishedSuffix
	if err := errors.Join(os.RemoveAll(work), os.MkdirAll(work, 0o700)); err != nil {
		return err
	}
	defer os.RemoveAll(work) // it is gone once renamed
	s, err := start(work, log, filling)
	if err != nil {
		return err
	}
	err = fill(s)
	if err == nil {
		err = context.Cause(s.failed)
	}
	s.Close()
	if err != nil {
		return err
	} else if err := filepath.WalkDir(work, syncPath); err != nil {
		return err
	} else if err := os.Remove(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if err := os.Rename(work, dir); err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(dir))
}

func syncPath(path string, entry fs.DirEntry, err error) error {
	if err != nil {
		return err
	} else if entry.IsDir() {
		return disk.SyncDir(path)
	}
	return syncFile(path)
}

func syncFile(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// IsUnfinished reports whether a name is that of a folder which Fill has left half done.
func IsUnfinished(name string) bool { return filepath.Ext(name) == unfinishedSuffix }

// refuseUnfinished keeps a new fleet from starting where one was to be restored or repaired.
func refuseUnfinished(dir string) error {
	if _, err := os.Stat(dir + unfinishedSuffix); err == nil {
		return unfinished(filepath.Dir(dir))
	}
	if _, err := os.Stat(dir + repairingSuffix); err == nil {
		return fleet.Conflict("a repair of %s has not finished", dir).WithHint("run `edgectl relay repair --data %s` again", filepath.Dir(dir))
	}
	return nil
}

func unfinished(where string) error {
	return fleet.Conflict("a restore into %s has not finished", where).WithHint("wait for it, or run `edgectl relay restore` again")
}

// CheckWhole refuses a cluster that Fill has left half done. The caller holds the lease.
func (s *Store) CheckWhole(ctx context.Context) error {
	names, err := s.names(ctx)
	if err == nil && slices.Contains(names, unfinishedLog) {
		return unfinished("this cluster")
	}
	return err
}

// Fill fills a cluster that holds no fleet, or only what an earlier Fill left. Until it has succeeded, CheckWhole fails.
func (c *Cluster) Fill(ctx context.Context, fill func(*Store) error) error {
	// A fleet's relay would never give up the lease, so this is asked before it as well as under it.
	if _, err := c.leftovers(ctx); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, clusterPatience)
	defer cancel()
	s, err := c.Lead(waiting, Holder{Relay: "restore " + rand.Text()}, func(Holder) {})
	if err != nil && ctx.Err() == nil && waiting.Err() != nil {
		return fleet.Conflict("a relay, or another restore, is using the cluster").WithHint("stop it first")
	} else if err != nil {
		return err
	}
	defer s.Close()
	names, err := c.leftovers(ctx)
	if err == nil {
		_, err = s.Log(ctx, unfinishedLog, Retention{})
	}
	for i := 0; err == nil && i < len(names); i++ {
		if names[i] != unfinishedLog {
			err = s.DiscardLog(ctx, names[i])
		}
	}
	if err != nil {
		return err
	} else if err := fill(s); err != nil {
		return err
	}
	return s.DiscardLog(ctx, unfinishedLog)
}

func (c *Cluster) leftovers(ctx context.Context) ([]string, error) {
	names, err := c.names(ctx)
	if err == nil && len(names) > 0 && !slices.Contains(names, unfinishedLog) {
		return nil, fleet.Conflict("the cluster holds a fleet already, and a restore never writes over one").
			WithHint("restore before any relay starts, into an empty NATS account; or stop its relays and remove its streams, whose names begin with %s", streamPrefix)
	}
	return names, err
}
