// Package service owns edgectl's place in the operating system: a systemd unit, a SysV
// script, a launchd job or a Windows service, and the copy of the executable that it runs.
package service

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
)

const (
	// stopWait is how long a service has between being asked to stop and being killed.
	stopWait = 90 * time.Second
	// restartWait is the pause before a service that has ended is started again.
	restartWait = 5 * time.Second
)

// manager is one system's way to keep a program running. Each step may be repeated.
type manager interface {
	about() About
	// check refuses what define, or start unless it is for later, could not do.
	check(command []string, later bool) error
	// defined returns nil if there is no such service.
	defined() (command []string, err error)
	// define makes or replaces the service, and has it start at boot.
	define(command []string) error
	remove() error
	start() error
	// stop returns once the program has ended.
	stop() error
	// runs reports whether the manager has started this process as the service.
	runs(pid int) bool
	// keepDaemons mends the definition of a running service whose daemons would end with it.
	keepDaemons() error
}

// About says how a service runs.
type About struct {
	Service string `json:"service"`
	Manager string `json:"manager"`
	Account string `json:"account"`
	// File defines the service, except on Windows.
	File string `json:"file,omitempty"`
	// Log is a file, or a command that shows the service's output.
	Log string `json:"log"`
	// Warning is what the owner has yet to do.
	Warning string `json:"warning,omitempty"`
}

// Spec names a service.
type Spec struct {
	Name, Description string
	// User makes it a service of the calling user, rather than of the system.
	User bool
	// KeepsDaemons lets what the service has left running outlive it.
	KeepsDaemons bool
	// Spare, if set, is an executable in the service's folder that replaces the service's own when that does not run.
	Spare string
}

// Service is one service on this machine, installed or not.
type Service struct {
	Spec
	// Command is what the service runs, or nil if it is not installed.
	Command []string
	manager manager
}

// Open finds the service, if the caller may change it.
func Open(spec Spec) (*Service, error) {
	m, err := newManager(spec)
	if err != nil {
		return nil, err
	}
	command, err := m.defined()
	return &Service{spec, command, m}, err
}

// Dir returns the folder of the installed service, or "".
func (s *Service) Dir() string {
	if s.Command == nil {
		return ""
	}
	return folderOf(s.Command)
}

func folderOf(command []string) string { return filepath.Dir(filepath.Dir(command[0])) }

// About says how the installed service runs.
func (s *Service) About() About {
	about := s.manager.about()
	about.Service = s.Name
	if about.Log == "" && s.Command != nil {
		about.Log = logFile(s.Command)
	}
	return about
}

// Plan is one installation.
type Plan struct {
	// Dir is the service's folder, as an absolute path. The running executable is copied to Dir/Bin.
	Dir, Bin string
	Args     []string
	// Later leaves the first start to the next boot.
	Later bool
	// Prepare runs while the service is stopped. Changes lists the files that must be put back if the plan fails.
	Prepare func(context.Context) error
	Changes []string
	// Precious lists the files for whose sake even a new folder outlives a failure.
	Precious []string
	// Ready returns once the started service does its job.
	Ready func(context.Context) error
}

func (p *Plan) command() []string {
	name := "edgectl"
	if runtime.GOOS == "windows" {
		name += ".exe"
	}
	return append([]string{filepath.Join(p.Dir, p.Bin, name)}, p.Args...)
}

// Install carries out the plan. If a step fails or ctx ends, the service is as it was before.
func (s *Service) Install(ctx context.Context, p Plan) (err error) {
	command := p.command()
	if err := s.check(&p); err != nil {
		return err
	}
	var undo []func() error
	defer func() {
		if err == nil {
			return
		}
		for _, step := range slices.Backward(undo) {
			if failure := step(); failure != nil {
				err = errors.Join(err, fmt.Errorf("undo the installation: %w", failure))
			}
		}
	}()

	release, err := claim(p.Dir, s.User, p.Precious)
	if err != nil {
		return err
	}
	defer func() { release(false) }()
	undo = append(undo, func() error { release(true); return nil })

	if s.Command != nil {
		if !p.Later {
			undo = append(undo, s.manager.start)
		}
		if err := s.manager.stop(); err != nil {
			return err
		}
	}
	for _, path := range append([]string{command[0]}, p.Changes...) {
		restore, err := remember(path)
		if err != nil {
			return err
		}
		undo = append(undo, restore)
	}
	if err := copySelf(ctx, command[0]); err != nil {
		return err
	}
	if err := p.Prepare(ctx); err != nil {
		return err
	}

	if former := s.Command; former != nil {
		undo = append(undo, func() error { return s.manager.define(former) })
	} else {
		undo = append(undo, s.manager.remove)
	}
	if err := s.manager.define(command); err != nil {
		return err
	}
	if !p.Later {
		undo = append(undo, s.manager.stop)
		if err := s.manager.start(); err != nil {
			return err
		}
		if err := p.Ready(ctx); err != nil {
			return err
		}
	}
	s.Command = command
	return nil
}

func (s *Service) check(p *Plan) error {
	if s.Command != nil && s.Dir() != p.Dir {
		return fleet.Conflict("the service %s is already installed, with the folder %s", s.Name, s.Dir()).
			WithHint("use that folder, or uninstall it first")
	}
	for _, word := range p.command() {
		if !utf8.ValidString(word) || strings.ContainsFunc(word, unicode.IsControl) {
			return fleet.Invalid("%q cannot be part of a service's command", word).WithHint("use only printable characters")
		}
	}
	return s.manager.check(p.command(), p.Later)
}

// Uninstall stops and removes the service, and its copy of the executable.
func (s *Service) Uninstall() error {
	if s.Command == nil {
		return nil
	}
	if err := s.manager.stop(); err != nil {
		return err
	}
	if err := s.manager.remove(); err != nil {
		return err
	}
	_ = os.Remove(s.Command[0]) // Windows keeps a file that is running, as this one may be
	s.Command = nil
	return nil
}

// remember returns a function that makes the file what it is now.
func remember(path string) (restore func() error, err error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return func() error { return removeFile(path) }, nil
	} else if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(path)
	return func() error { return update(path, data, info.Mode().Perm()) }, err
}

// update leaves a file alone if it is already right.
func update(path string, data []byte, mode fs.FileMode) error {
	if now, err := os.ReadFile(path); err == nil && bytes.Equal(now, data) {
		return nil
	}
	return disk.Write(path, data, mode)
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func copySelf(ctx context.Context, to string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	data, err := os.ReadFile(self)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	if err := update(to, data, 0o755); err != nil {
		return err
	}
	if err := exec.CommandContext(ctx, to, "version").Run(); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return fleet.Conflict("the copy of edgectl does not run: %v", err).WithHint("choose a folder on a file system that is not mounted noexec")
	}
	return nil
}
