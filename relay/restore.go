package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/backup"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// Restore puts a backup in the folder or the cluster that config names, which must be empty. It writes nothing unless the
// file is whole, and no relay serves what it leaves if it fails. The relay is then held until it is resumed.
// Of config it uses Data, NATS, Log, and Operator for the context of the admin who can resume it.
func Restore(ctx context.Context, file io.ReadSeeker, config Config) (*fleet.Restored, error) {
	data, log := cmp.Or(config.Data, DefaultData()), cmp.Or(config.Log, slog.Default())
	if config.NATS.URL == "" {
		if err := checkEmpty(data); err != nil {
			return nil, err // before a long file is read
		}
	}
	about, err := backup.Read(interruptible{ctx, file}, nil)
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		return nil, unusable(err)
	}
	restored := &fleet.Restored{Backup: *about}
	fill := func(s *store.Store) error {
		if _, err := backup.Read(file, func(export io.Reader) error { return s.Import(ctx, export) }); err != nil {
			return fmt.Errorf("restore the store: %w", err)
		}
		reason := "restored from the backup of " + about.Taken.Format(time.RFC3339)
		restored.Recovered, err = recoverStore(ctx, s, config.Operator, reason, about.Addresses)
		return err
	}
	if config.NATS.URL == "" {
		err = fillFolder(data, log, fill)
	} else {
		err = fillCluster(ctx, config.NATS, log, fill)
	}
	if err != nil {
		return nil, err
	}
	return restored, nil
}

type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

func unusable(err error) error {
	if problem, ok := errors.AsType[*fleet.Problem](err); ok {
		return fleet.Invalid("nothing was restored from the file: %s", problem.Detail).WithHint("%s", problem.Hint)
	}
	return err
}

// checkEmpty allows a copy of the lake, and what a new file system or an earlier attempt has.
func checkEmpty(data string) error {
	entries, err := os.ReadDir(data)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		name := entry.Name()
		if name == lakeFolder || name == "lost+found" || name == disk.LockFile || store.IsUnfinished(name) {
			continue
		}
		if inside, err := os.ReadDir(filepath.Join(data, name)); err != nil || len(inside) > 0 {
			return fleet.Conflict("%s is not empty, and a restore never writes over anything: it has %s", data, fleet.PrintableLine(name)).
				WithHint("move it aside, or give --data another folder; only %s may be there already", filepath.Join(data, lakeFolder))
		}
	}
	return err
}

func fillFolder(data string, log *slog.Logger, fill func(*store.Store) error) error {
	unlock, err := disk.Lock(data, "relay")
	if err != nil {
		return err
	}
	defer unlock()
	if err := checkEmpty(data); err != nil {
		return err
	}
	return store.Fill(filepath.Join(data, storeFolder), log, fill)
}

func fillCluster(ctx context.Context, config store.NATS, log *slog.Logger, fill func(*store.Store) error) error {
	cluster, err := store.Join(ctx, config, log)
	if err != nil {
		return err
	}
	defer cluster.Close()
	return cluster.Fill(ctx, fill)
}
