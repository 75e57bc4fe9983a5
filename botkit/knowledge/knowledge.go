// Package knowledge owns the knowledge on a bot: a file for each name, which is only ever
// replaced whole. Plugins and commands find them in $EDGECTL_DIR/knowledge.
package knowledge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/digests"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/rule"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/release"
)

// Folder is the folder of knowledge in a bot's.
const Folder = "knowledge"

// fetchTime bounds one request. The next goes on where it ended.
const fetchTime = 10 * time.Minute

// Read returns the version of a name that the bot in a folder holds. If it has none, the error is fs.ErrNotExist.
// A file that is not as it was fetched is an error too.
func Read(botDir, name string) ([]byte, error) {
	if err := fleet.CheckKnowledgeName(name); err != nil {
		return nil, err
	}
	if err := digests.Check(filepath.Join(botDir, Folder), name); err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(botDir, Folder, name))
}

// Part returns the part of a bot that keeps its knowledge current. changed, if not nil, is
// told of each name whose file has been replaced or removed. rules.Part includes this one.
func Part(changed func(name string)) host.Part {
	return func(h *host.Host) (func(context.Context), error) {
		k := &keeper{Host: h, document: h.Document(rule.KnowledgeDocument), dir: filepath.Join(h.Dir, Folder), held: map[string]rule.Held{}, changed: changed}
		return k.run, nil
	}
}

type keeper struct {
	*host.Host
	document *host.Document
	dir      string
	held     map[string]rule.Held
	changed  func(string)
}

func (k *keeper) run(ctx context.Context) {
	entries, _ := os.ReadDir(k.dir) // there may be none
	for _, entry := range entries {
		name := entry.Name()
		if fleet.CheckKnowledgeName(name) != nil {
			continue
		}
		if err := digests.Check(k.dir, name); err != nil {
			// Plugins and commands read the file for themselves, and are better off with none.
			k.Warn("knowledge "+name, fmt.Sprintf("it goes without %s until it can fetch that again: %v", name, err))
			k.Log.Warn("knowledge will be fetched again", "name", name, "error", err)
			_ = os.Remove(filepath.Join(k.dir, name))
		}
		k.held[name] = rule.Held{SHA256: release.DigestOf(filepath.Join(k.dir, name))}
	}
	k.report()
	k.document.Keep(ctx, func(link *host.Link, data []byte) (done bool) { return k.sync(ctx, link, data) })
}

func (k *keeper) report() {
	status, _ := json.Marshal(k.held) // it is plain data
	k.document.Report(status)
}

// sync reports whether all is as wanted. A name whose new version cannot be had stays as it was.
func (k *keeper) sync(ctx context.Context, link *host.Link, data []byte) (done bool) {
	var wanted map[string]rule.Wanted
	if data != nil && json.Unmarshal(data, &wanted) != nil {
		return true
	}
	for name := range k.held {
		if _, kept := wanted[name]; !kept {
			if err := os.Remove(filepath.Join(k.dir, name)); err == nil || errors.Is(err, os.ErrNotExist) {
				delete(k.held, name)
				k.tell(name)
			}
		}
	}
	done, room := true, int64(fleet.MaxKnowledgeHeld)
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		want, held := wanted[name], rule.Held{SHA256: k.held[name].SHA256}
		room -= max(want.Size, 0)
		switch {
		case fleet.CheckKnowledgeName(name) != nil || !release.IsDigest(want.SHA256):
			continue
		case held.SHA256 == want.SHA256:
			_ = digests.Expect(k.dir, name, want.SHA256) // for a file that an earlier version fetched
		case room < 0 || want.Size > fleet.MaxKnowledgeSize:
			held.Error = fmt.Sprintf("it would take the bot's knowledge past the limit of %d MiB", fleet.MaxKnowledgeHeld>>20)
		default:
			if err := k.fetch(ctx, link, name, want); err != nil {
				held.Error, done = fleet.Clip(err.Error(), 500), false
			} else {
				held.SHA256 = want.SHA256
				k.tell(name)
			}
		}
		k.held[name] = held
	}
	if done {
		_ = os.RemoveAll(filepath.Join(k.dir, ".download"))
	}
	k.report()
	return done
}

func (k *keeper) tell(name string) {
	k.Warn("knowledge "+name, "")
	k.Log.Info("its knowledge changed", "name", name)
	if k.changed != nil {
		k.changed(name)
	}
}

// fetch goes on from what an earlier attempt left, and puts the file in place once it is whole and checked.
func (k *keeper) fetch(ctx context.Context, link *host.Link, name string, want rule.Wanted) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTime)
	defer cancel()
	path := filepath.Join(k.dir, ".download", want.SHA256)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	part, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer part.Close()
	offset, err := part.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	body, err := release.Request(ctx, link.Conn.Bulk(want.Size-offset), http.MethodGet, fmt.Sprintf("%s%s?offset=%d", rule.FilesPath, want.SHA256, offset), nil)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(part, io.LimitReader(body, want.Size-offset))
	if err = errors.Join(err, part.Sync(), part.Close()); err != nil {
		return fmt.Errorf("the download broke off, and will go on: %w", err)
	}
	if release.DigestOf(path) != want.SHA256 {
		return errors.Join(errors.New("what came is not the version that was named"), os.Remove(path))
	}
	if err := digests.Expect(k.dir, name, want.SHA256); err != nil {
		return err
	}
	return errors.Join(os.Rename(path, filepath.Join(k.dir, name)), disk.SyncDir(k.dir))
}
