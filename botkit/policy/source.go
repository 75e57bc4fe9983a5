package policy

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/edgectl/edgectl/internal/yamlfile"
)

// Load reads the policy of the bot whose folder is dir. A missing file means the defaults.
func Load(dir string) (*Policy, error) {
	s, err := Open(dir)
	if err != nil {
		return nil, err
	}
	return s.policy, nil
}

// Check reports whether file would be a valid policy for the bot whose folder is dir.
func Check(file, dir string) error {
	if _, err := os.Stat(file); err != nil {
		return yamlfile.Unreadable(file, err)
	}
	_, err := open(file, dir)
	return err
}

// Source follows a bot's policy as its owner edits it.
type Source struct {
	dir string

	mu        sync.Mutex
	yaml, env watched
	policy    *Policy // the last good one
	err       error
}

// Open starts to follow the policy in dir, which must be valid now.
func Open(dir string) (*Source, error) { return open(filepath.Join(dir, File), dir) }

func open(file, dir string) (*Source, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &Source{dir: dir, yaml: watched{path: file}, env: watched{path: filepath.Join(dir, EnvFile)}}
	if _, err := s.Current(); err != nil {
		return nil, err
	}
	return s, nil
}

// Current returns the policy in force. After a bad edit that is the last good
// one, together with the error. The pointer changes only when the files do.
func (s *Source) Current() (*Policy, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	yamlChanged, envChanged := s.yaml.refresh(), s.env.refresh()
	if yamlChanged || envChanged || s.policy == nil {
		var p *Policy
		p, s.err = s.parse()
		if s.err == nil {
			s.policy = p
		}
	}
	return s.policy, s.err
}

func (s *Source) parse() (*Policy, error) {
	if s.yaml.err != nil {
		return nil, s.yaml.err
	}
	if s.env.err != nil {
		return nil, s.env.err
	}
	vars, err := parseEnv(s.env.path, s.env.data)
	if err != nil {
		return nil, err
	}
	return parse(s.yaml.path, s.yaml.data, s.dir, vars)
}

// timeGrain is the coarsest step in which file systems keep a file's time.
const timeGrain = 2 * time.Second

// watched is a file's text, read again only when it may have changed.
type watched struct {
	path string
	info fs.FileInfo // nil unless it vouches for data
	data []byte
	err  error
}

func (w *watched) refresh() (changed bool) {
	info, err := os.Stat(w.path)
	if err == nil && w.info != nil && os.SameFile(info, w.info) && info.Size() == w.info.Size() && info.ModTime().Equal(w.info.ModTime()) {
		return false
	}
	old := *w
	*w = watched{path: w.path}
	if !errors.Is(err, fs.ErrNotExist) {
		// A file written just now could be written again with the same time and size.
		settled := err == nil && time.Since(info.ModTime()).Abs() > timeGrain
		w.data, w.err = readText(w.path)
		if w.err == nil && settled {
			w.info = info
		}
	}
	return w.err != nil || old.err != nil || !bytes.Equal(w.data, old.data)
}
