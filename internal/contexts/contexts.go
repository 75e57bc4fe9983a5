// Package contexts owns the operator's settings folder: a profile for each fleet,
// and which of them is current.
package contexts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
)

// Folder is an operator's settings folder.
type Folder string

// Open returns the folder dir or, if that is empty, $EDGECTL_CONFIG or edgectl in the user's config folder.
func Open(dir string) (Folder, error) {
	if dir == "" {
		dir = os.Getenv("EDGECTL_CONFIG")
	}
	if dir != "" {
		return Folder(dir), nil
	}
	base, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("find the settings folder: %w; set EDGECTL_CONFIG", err)
	}
	return Folder(filepath.Join(base, "edgectl")), nil
}

const extension = ".json"

func (f Folder) profiles() string { return filepath.Join(string(f), "contexts") }
func (f Folder) current() string  { return filepath.Join(string(f), "current") }

// Path returns the file of the named context.
func (f Folder) Path(name string) string { return filepath.Join(f.profiles(), name+extension) }

// Prepare makes the folder, so that the named context can be saved.
func (f Folder) Prepare(name string) error {
	if err := fleet.CheckName(name); err != nil {
		return err
	}
	return os.MkdirAll(f.profiles(), 0o700)
}

// Names lists the contexts, sorted.
func (f Folder) Names() ([]string, error) {
	entries, err := os.ReadDir(f.profiles())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	names := []string{}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), extension); ok && fleet.CheckName(name) == nil {
			names = append(names, name)
		}
	}
	return names, nil
}

// Current returns the name of the context that commands use, or "" if none is chosen.
func (f Folder) Current() string {
	text, _ := os.ReadFile(f.current())
	return strings.TrimSpace(string(text))
}

// Load returns the named context. An empty name means $EDGECTL_CONTEXT, or else the current one.
func (f Folder) Load(name string) (found string, p *identity.Profile, err error) {
	if name == "" {
		name = os.Getenv("EDGECTL_CONTEXT")
	}
	if name == "" {
		name = f.Current()
	}
	if fleet.CheckName(name) == nil {
		p, err = identity.LoadProfile(f.Path(name))
		if !errors.Is(err, fs.ErrNotExist) {
			return name, p, err
		}
	}
	names, err := f.Names()
	switch {
	case err != nil:
		return "", nil, err
	case len(names) == 0:
		return "", nil, fleet.NotFound("there is no fleet in %s", f).
			WithHint("start one with `edgectl relay serve`, or join one with `edgectl login --token T`")
	case name == "":
		return "", nil, fleet.NotFound("no context is current").WithHint("choose one with `edgectl context use NAME`")
	}
	return "", nil, fleet.NotFound("there is no context %q", fleet.Clip(name, 80)).
		WithHint("`edgectl context` lists them").Suggest(name, names)
}

// Use makes the named context the current one.
func (f Folder) Use(name string) error {
	name, _, err := f.Load(name)
	if err != nil {
		return err
	}
	return disk.Write(f.current(), []byte(name+"\n"), 0o600)
}

// Remove deletes the named context, with its key.
func (f Folder) Remove(name string) error {
	name, _, err := f.Load(name)
	if err != nil {
		return err
	}
	if f.Current() == name {
		if err := os.Remove(f.current()); err != nil {
			return err
		}
	}
	return os.Remove(f.Path(name))
}

// NameFor returns base, or base with a number, such that the name is free or
// already stands for the fleet whose authority is ca.
func (f Folder) NameFor(base string, ca identity.Fingerprint) string {
	return f.firstName(base, func(p *identity.Profile) bool { return p.CA == ca })
}

// NameForSignIn is NameFor for single sign-on, which must not replace a key that came from an invite.
func (f Folder) NameForSignIn(ca identity.Fingerprint) string {
	replaceable := func(p *identity.Profile) bool { return p.CA == ca && p.SSO }
	if name := f.firstName("default", replaceable); name == "default" {
		return name
	}
	return f.firstName("sso", replaceable)
}

// firstName returns base, or base with a number, such that the name is free or its profile is replaceable.
func (f Folder) firstName(base string, replaceable func(*identity.Profile) bool) string {
	for n := 1; ; n++ {
		name := base
		if n > 1 {
			name += "-" + strconv.Itoa(n)
		}
		if _, err := os.Stat(f.Path(name)); err != nil {
			return name
		}
		if p, err := identity.LoadProfile(f.Path(name)); err == nil && replaceable(p) {
			return name
		}
	}
}

// Add saves a profile as the current context, and returns its name: base, or with a number if that is another fleet's.
func (f Folder) Add(base string, profile *identity.Profile) (string, error) {
	name := f.NameFor(base, profile.CA)
	if err := f.Prepare(name); err != nil {
		return "", err
	}
	if err := profile.Save(f.Path(name)); err != nil {
		return "", err
	}
	return name, f.Use(name)
}
