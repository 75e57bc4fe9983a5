package actions

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
)

// maxListed is the most entries in one answer of file.list.
const maxListed = 5000

func pathParam(summary string) fleet.Param {
	return fleet.Param{Name: "path", Type: fleet.TypeString, Required: true, Summary: summary}
}

// fileAction returns an action on a path that open must allow. If the policy
// allows no path at all, none is the refusal to list, and a run's names its own path.
func fileAction[T any](a fleet.Action, none error, open func(string) (*policy.Place, error),
	admit func(fleet.Args) (T, error), run func(context.Context, *executor.Call, string, T) (json.RawMessage, error),
) *executor.Action {
	if none != nil {
		a.Refusal = none.Error()
	}
	pathOf := func(args fleet.Args) (path string) {
		_ = json.Unmarshal(args.Get("path"), &path) // open refuses an empty one
		return path
	}
	return admitting(a, func(args fleet.Args) (v T, err error) {
		place, err := open(pathOf(args))
		if policy.IsRefusal(err) {
			return v, err
		}
		if err == nil {
			_ = place.Close()
		}
		return admit(args)
	}, func(ctx context.Context, call *executor.Call, v T) (json.RawMessage, error) {
		return run(ctx, call, pathOf(call.Args), v)
	})
}

type readArgs struct {
	Offset int64
	Limit  *int64
}

func fileRead(p *policy.Policy) *executor.Action {
	return fileAction(fleet.Action{Name: "file.read", Summary: "Print a file", ReadOnly: true, Params: []fleet.Param{
		pathParam("the file"),
		{Name: "offset", Type: fleet.TypeInt, Summary: "the byte to start at; if negative, counted from the end"},
		{Name: "limit", Type: fleet.TypeInt, Summary: "the most bytes to print"},
	}}, p.AdmitReading(), p.Readable, func(args fleet.Args) (readArgs, error) {
		v, err := decode[readArgs](args)
		if v.Limit == nil {
			v.Limit = new(int64(math.MaxInt64))
		}
		if *v.Limit < 0 {
			err = fleet.Invalid("limit cannot be negative")
		}
		return v, err
	}, func(ctx context.Context, call *executor.Call, path string, v readArgs) (json.RawMessage, error) {
		return nil, readFile(ctx, p, path, v, call.Stdout)
	})
}

func readFile(ctx context.Context, p *policy.Policy, path string, v readArgs, to io.Writer) error {
	place, err := p.Readable(path)
	if err != nil {
		return err
	}
	defer place.Close()
	f, err := place.Open()
	if err != nil {
		return err
	}
	defer f.Close()
	defer context.AfterFunc(ctx, func() { _ = f.Close() })()
	if v.Offset < 0 {
		size, _ := f.Seek(0, io.SeekEnd) // the next seek fails too
		v.Offset = max(size+v.Offset, 0)
		_, err = f.Seek(v.Offset, io.SeekStart)
	} else if v.Offset > 0 {
		_, err = f.Seek(v.Offset, io.SeekStart)
	}
	if err == nil {
		_, err = io.Copy(to, io.LimitReader(f, *v.Limit))
	}
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		e.Path = fleet.PrintableLine(place.Path)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

type listArgs struct{ After string }

type listing struct {
	Entries []entry `json:"entries"`
	// Next is the value of after that gives the next page, if there is one.
	Next string `json:"next,omitempty"`
}

type entry struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Size     int64  `json:"size"`
	Mode     string `json:"mode"`
	Modified string `json:"modified"`
}

func entryOf(name string, info fs.FileInfo) entry {
	kind := "other"
	switch info.Mode().Type() {
	case 0:
		kind = "file"
	case fs.ModeDir:
		kind = "folder"
	case fs.ModeSymlink:
		kind = "link"
	}
	return entry{name, kind, info.Size(), fmt.Sprintf("%04o", info.Mode().Perm()), info.ModTime().UTC().Format(time.RFC3339)}
}

func fileList(p *policy.Policy) *executor.Action {
	return fileAction(fleet.Action{Name: "file.list", Summary: "List a folder, or describe a file", ReadOnly: true, Params: []fleet.Param{
		pathParam("the folder or file"),
		{Name: "after", Type: fleet.TypeString, Summary: "list only later names; give it the last page's next"},
	}}, p.AdmitReading(), p.Readable, decode[listArgs],
		func(ctx context.Context, _ *executor.Call, path string, v listArgs) (json.RawMessage, error) {
			place, err := p.Readable(path)
			if err != nil {
				return nil, err
			}
			defer place.Close()
			entries, err := list(ctx, place, v.After)
			if err != nil {
				return nil, err
			}
			return page(entries)
		})
}

// list returns the first names past after: a page, and one more to show that there are more.
func list(ctx context.Context, place *policy.Place, after string) ([]entry, error) {
	info, err := place.Stat()
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []entry{entryOf(filepath.Base(place.Path), info)}, nil
	}
	entries := []entry{}
	trim := func() {
		slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.Name, b.Name) })
		entries = entries[:min(len(entries), maxListed+1)]
	}
	err = place.ReadDir(func(info fs.FileInfo) bool {
		// Names are compared as JSON will carry them.
		if name := strings.ToValidUTF8(info.Name(), "\ufffd"); name > after {
			entries = append(entries, entryOf(name, info))
		}
		if len(entries) > 2*maxListed {
			trim()
		}
		return ctx.Err() == nil
	})
	trim()
	return entries, errors.Join(err, ctx.Err())
}

// page encodes as many of the entries as fit in a run's output.
func page(entries []entry) (json.RawMessage, error) {
	for n := min(len(entries), maxListed); ; n /= 2 {
		l := listing{Entries: entries[:n]}
		if n < len(entries) {
			l.Next = entries[n-1].Name
		}
		if output, err := json.Marshal(l); len(output) <= fleet.MaxOutput {
			return output, err
		}
	}
}

type writeArgs struct {
	content []byte
	mode    *fs.FileMode
}

func fileWrite(p *policy.Policy) *executor.Action {
	return fileAction(fleet.Action{Name: "file.write", Summary: "Replace a file, whole or not at all", Idempotent: true, Params: []fleet.Param{
		pathParam("the file"),
		{Name: "content", Type: fleet.TypeString, Required: true, Summary: "what it is to hold"},
		{Name: "base64", Type: fleet.TypeBool, Summary: "content is in base64"},
		{Name: "mode", Type: fleet.TypeString, Summary: "permissions in octal, such as 0640; by default they are kept"},
	}}, p.AdmitWriting(), p.Writable, admitWrite,
		func(_ context.Context, _ *executor.Call, path string, v writeArgs) (json.RawMessage, error) {
			place, err := withFolders(p, filepath.Clean(path))
			if err != nil {
				return nil, err
			}
			defer place.Close()
			if err := place.Replace(bytes.NewReader(v.content), v.mode); err != nil {
				return nil, err
			}
			sum := sha256.Sum256(v.content)
			return fmt.Appendf(nil, `{"size":%d,"sha256":%q}`, len(v.content), hex.EncodeToString(sum[:])), nil
		})
}

func admitWrite(args fleet.Args) (writeArgs, error) {
	v, err := decode[struct {
		Content string
		Base64  bool
		Mode    *string
	}](args)
	w := writeArgs{content: []byte(v.Content)}
	if err != nil {
		return w, err
	}
	if v.Base64 {
		if w.content, err = base64.StdEncoding.DecodeString(v.Content); err != nil {
			return w, fleet.Invalid("content is not base64: %v", err)
		}
	}
	if v.Mode != nil {
		mode, err := fleet.ParseMode(*v.Mode)
		if err != nil {
			return w, err
		}
		w.mode = &mode
	}
	return w, nil
}

// withFolders is Writable, making the folders on the way as far as the policy allows.
func withFolders(p *policy.Policy, path string) (*policy.Place, error) {
	place, missing := p.Writable(path)
	if !errors.Is(missing, fs.ErrNotExist) || filepath.Dir(path) == path {
		return place, missing
	}
	folder, err := withFolders(p, filepath.Dir(path))
	if err != nil {
		return nil, missing
	}
	defer folder.Close()
	if err := folder.Mkdir(0o755); err != nil {
		return nil, err
	}
	return folder.Child(filepath.Base(path))
}
