// Package file collects from files that grow, across rotations and restarts.
package file

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/follow"
)

const (
	maxPatterns = 100
	// maxLine is above a record's limit, since a line can be a whole array of them.
	maxLine = 8 << 20
)

// absolute matches a path on any system, since the relay checks it for bots of all kinds.
var absolute = regexp.MustCompile(`^(/|\\\\|[A-Za-z]:[/\\])`)

// Kind returns the source "file".
func Kind() connector.Kind {
	return connector.Kind{Name: "file", New: func() connector.Spec {
		return &spec{Payload: connector.Payload{Options: format.Options{Format: format.Text}}, Quiet: connector.Duration(5 * time.Second)}
	}}
}

type spec struct {
	connector.Payload
	Path     connector.List     `json:"path"`
	Start    connector.Start    `json:"start"`
	Quiet    connector.Duration `json:"quiet"`
	WithPath bool               `json:"with_path"`
}

func (s *spec) Check() ([]string, error) {
	if len(s.Path) == 0 {
		return nil, connector.Missing("path", "/var/log/app/*.log")
	}
	if len(s.Path) > maxPatterns {
		return nil, connector.BadKey("path", fleet.Invalid("path has more than the limit of %d patterns", maxPatterns).WithHint("use wildcards"))
	}
	for _, path := range s.Path {
		if _, err := filepath.Match(strings.ReplaceAll(path, `\`, "/"), ""); err != nil || !absolute.MatchString(path) {
			return nil, connector.BadKey("path", fleet.Invalid("%q is not an absolute path or pattern", fleet.Clip(path, 200)).WithHint("write it like /var/log/app/*.log"))
		}
		if strings.Contains(path, "**") {
			return nil, connector.BadKey("path", fleet.Invalid("** does not reach into folders").WithHint("list each depth, as in [/logs/*.log, /logs/*/*.log]"))
		}
	}
	if err := s.Quiet.AtLeast("quiet", 10*time.Millisecond); err != nil {
		return nil, err
	}
	// Unlike other sources, this one can warn of a key that changes nothing, and so need not refuse it.
	if key, err := s.Options.Check(); err != nil {
		return nil, connector.BadKey(key, err)
	}
	return nil, nil
}

func (s *spec) Open(ctx context.Context, env connector.Env, saved []byte) (pipe.Source, error) {
	at, err := connector.Resume[position](saved)
	if err != nil {
		return nil, err
	}
	for _, path := range s.Path {
		for ; follow.HasWildcard(path) && path != filepath.Dir(path); path = filepath.Dir(path) {
		}
		if _, err := env.Stat(path); err != nil && fleet.AsProblem(err).Status == http.StatusForbidden {
			return nil, err
		}
	}
	quiet := time.Duration(s.Quiet)
	options := follow.Options{FS: env, Patterns: s.Path, From: at.Files, Last: follow.Beginning, Encoding: s.Encoding, MaxLine: maxLine, Quiet: quiet, Poll: min(quiet, maxPause)}
	options.Stop = ctx.Done()
	if s.Start == connector.End {
		options.Last = 0
	}
	decoder, err := format.NewDecoder(s.Options)
	if err != nil {
		return nil, err
	}
	decoder.Newline = '\n' // the follower has found the ends of lines
	follower, err := follow.New(options)
	if err != nil {
		return nil, fmt.Errorf("follow the files: %w", err)
	}
	src := &source{spec: s, env: env, follower: follower, life: ctx, blank: *decoder, files: map[uint64]*file{}, problems: map[string]error{}, moved: true}
	src.latest, src.headers = map[string]*file{}, map[string]format.State{}
	src.unfinished, src.touched, src.secretive = map[uint64]*file{}, map[uint64]bool{}, map[uint64]bool{}
	maps.Copy(src.headers, at.Headers)
	for id, p := range at.Progress {
		f := src.newFile(id)
		f.decoder.State, f.done, f.skip = p.State, p.Done, p.Done
		if !s.Format.JoinsLines() {
			f.decoder.Joining = format.Joining{} // the format has been changed
		}
		f.doneLacksCRs, f.reading = p.Done > 0 && !p.CRs, p.Reading
		if latest := src.latest[p.Log]; p.Log != "" && (latest == nil || latest.id < id) {
			src.setLatest(f, p.Log)
		}
		src.touch(f)
	}
	return src, nil
}
