package policy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"time"

	"github.com/edgectl/edgectl/internal/yamlfile"
)

// Load reads the policy of the bot whose folder is dir, which must be valid. A missing file means the defaults.
func Load(dir string) (*Policy, error) { return loadFile(filepath.Join(dir, File), dir) }

// Check reports whether file would be a valid policy for the bot whose folder is dir.
func Check(file, dir string) error {
	if _, err := os.Stat(file); err != nil {
		return yamlfile.Unreadable(file, err)
	}
	_, err := loadFile(file, dir)
	return err
}

func loadFile(file, dir string) (*Policy, error) {
	s, err := newSource(file, dir)
	if err != nil {
		return nil, err
	}
	return s.parseFiles()
}

// Source follows a bot's policy as its owner edits it.
type Source struct {
	dir string

	// keeping is held across Keep, and guards kept: what is on disk.
	keeping sync.Mutex
	kept    *good

	mu        sync.Mutex
	yaml, env watched
	// good is nil if there is no last good policy.
	good   *good
	policy *Policy
	// text is the bot.yaml that policy was read from.
	text []byte
	// warning says why policy is not simply that of the files.
	warning error
}

func newSource(file, dir string) (*Source, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &Source{dir: dir, yaml: watched{path: file}, env: watched{path: filepath.Join(dir, EnvFile)}}
	s.yaml.refresh()
	s.env.refresh()
	return s, nil
}

// Open starts to follow the policy in dir, which need not be valid. It writes nothing.
func Open(dir string) (*Source, error) {
	s, err := newSource(filepath.Join(dir, File), dir)
	if err != nil {
		return nil, err
	}
	s.good = readGood(s.dir)
	s.kept = s.good
	s.decideLocked()
	return s, nil
}

// Current returns the policy in force. While the files are invalid, that is the last good one, or with
// none the defaults with upgrades held, and the error is a warning that says so. The pointer changes only when the files do.
func (s *Source) Current() (*Policy, error) {
	written, warning := s.Written()
	return written.Policy, warning
}

// Written is Current, with the text that the policy was read from.
func (s *Source) Written() (Written, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	yamlChanged, envChanged := s.yaml.refresh(), s.env.refresh()
	if yamlChanged || envChanged {
		s.decideLocked()
	}
	return Written{s.policy, s.text}, s.warning
}

// Keep brings the copy of the last good policy on disk up to date. Only the bot calls it.
func (s *Source) Keep() error {
	s.keeping.Lock()
	defer s.keeping.Unlock()
	_, _ = s.Current()
	s.mu.Lock()
	latest := s.good
	s.mu.Unlock()
	if latest == s.kept {
		return nil
	}
	err := writeGood(s.dir, latest)
	if err == nil {
		s.kept = latest
	} else {
		s.kept = new(good) // whatever is on disk, it is not the next that is wanted
	}
	return err
}

// decideLocked sets the policy in force from the files as they are.
func (s *Source) decideLocked() {
	starting := s.policy == nil
	if s.yaml.err == nil && len(bytes.TrimSpace(s.yaml.data)) == 0 {
		s.good = nil
	}
	p, err := s.parseFiles()
	if err == nil && s.good != nil {
		err = cmp.Or(s.good.YAML.damage(&s.yaml, starting), s.good.Env.damage(&s.env, starting))
	}
	if err != nil {
		s.fallBackLocked(err)
		return
	}
	lost := s.lostLocked(p, starting)
	lost.withhold(p)
	s.policy, s.text, s.warning = p, s.yaml.data, lost.warning(s.yaml.path)
	if len(bytes.TrimSpace(s.yaml.data)) == 0 {
		return
	}
	next := &good{Format: goodFormat, YAML: s.yaml.text(), Lost: lost}
	if info, err := os.Lstat(s.env.path); err == nil && info.Mode().IsRegular() {
		next.Env = new(s.env.text())
	}
	if !reflect.DeepEqual(next, s.good) {
		s.good = next
	}
}

// lostLocked returns the limits that p lacks only because bot.yaml lost its last lines while the bot was stopped.
func (s *Source) lostLocked(p *Policy, starting bool) lostLimits {
	if s.good == nil {
		return lostLimits{}
	}
	if bytes.Equal(s.good.YAML.Text, s.yaml.data) {
		return s.good.Lost
	}
	if _, isCut := s.good.YAML.cutTo(s.yaml.data); !isCut || !starting {
		return lostLimits{}
	}
	whole, err := s.parseGoodLocked()
	if err != nil {
		return lostLimits{}
	}
	lost := limitsLost(whole, p)
	lost.Upgrades = lost.Upgrades || s.good.Lost.Upgrades
	return lost
}

// fallBackLocked puts another policy in force in place of files that have a fault.
func (s *Source) fallBackLocked(fault error) {
	if s.policy == nil && s.good != nil {
		s.policy, _ = s.parseGoodLocked() // it may need a variable that is no longer set
		s.text = s.good.YAML.Text
	}
	if s.policy == nil || s.good == nil && s.policy.heldBecause != heldForFault {
		s.policy, s.text = defaults(s.dir), nil
		s.policy.heldBecause = heldForFault
	}
	s.policy.fileIsInvalid.Store(true)
	if s.policy.heldBecause == heldForFault {
		s.warning = fmt.Errorf("%s is invalid and there is no last good one, so the defaults are in force and upgrades are held: %w", File, fault)
	} else {
		s.warning = fmt.Errorf("%s is invalid, so the last good one is in force: %w", File, fault)
	}
}

const heldForFault = "upgrades are held until the machine's owner mends " + File

func (s *Source) parseGoodLocked() (*Policy, error) {
	env := s.env.data
	if s.good.Env != nil {
		env = s.good.Env.Text
	}
	p, err := s.parse(s.good.YAML.Text, env)
	if err == nil {
		s.good.Lost.withhold(p)
	}
	return p, err
}

func (s *Source) parseFiles() (*Policy, error) {
	if err := cmp.Or(s.yaml.err, s.env.err); err != nil {
		return nil, err
	}
	return s.parse(s.yaml.data, s.env.data)
}

func (s *Source) parse(yaml, env []byte) (*Policy, error) {
	vars, err := parseEnv(s.env.path, env)
	if err != nil {
		return nil, err
	}
	return parse(s.yaml.path, yaml, s.dir, vars)
}

// timeGrain is the coarsest step in which file systems keep a file's time.
const timeGrain = 2 * time.Second

// watched is a file's text, read again only when it may have changed.
type watched struct {
	path     string
	info     fs.FileInfo // nil unless it vouches for data
	data     []byte
	modified time.Time
	err      error
}

func (w *watched) text() fileText { return fileText{Text: w.data, Modified: w.modified.UTC()} }

func (w *watched) refresh() (changed bool) {
	info, err := os.Stat(w.path)
	if err == nil && w.info != nil && os.SameFile(info, w.info) && info.Size() == w.info.Size() && info.ModTime().Equal(w.info.ModTime()) {
		return false
	}
	old := *w
	*w = watched{path: w.path}
	if err == nil {
		w.modified = info.ModTime()
	}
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
