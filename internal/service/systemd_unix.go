//go:build unix

package service

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
)

type systemd struct{ definition }

func newSystemd(spec Spec) (*systemd, error) {
	dir := "/etc/systemd/system"
	if spec.User {
		config, err := os.UserConfigDir()
		if err != nil {
			return nil, err
		}
		dir = filepath.Join(config, "systemd/user")
	}
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, `%`, `%%`, `$`, `$$`)
	quote := func(text string) string { return `"` + escape.Replace(text) + `"` }
	return &systemd{definition{spec, filepath.Join(dir, spec.Name+".service"), "systemd.service", 0o644, quote}}, nil
}

func systemdRuns() bool { return exists("/run/systemd/system") }

func (s *systemd) about() About {
	about := About{Manager: "systemd", Account: account(), File: s.path, Log: "journalctl -u " + s.Name}
	if s.User {
		about.Log = "journalctl --user-unit " + s.Name
		if !exists("/var/lib/systemd/linger/" + account()) {
			about.Warning = "it runs only while you are logged in; to have it start at boot: sudo loginctl enable-linger " + account()
		}
	}
	return about
}

func (s *systemd) ctl(args ...string) error { return run(s.systemctl(args...)...) }

func (s *systemd) systemctl(args ...string) []string {
	if s.User {
		args = append([]string{"--user"}, args...)
	}
	return append([]string{"systemctl"}, args...)
}

func (s *systemd) runs(pid int) bool {
	said, _ := output(s.systemctl("show", "--property=MainPID", s.Name)...) // after an error it is empty
	return slices.Contains(strings.Fields(said), "MainPID="+strconv.Itoa(pid))
}

// keepDaemons changes the one line of a unit of 0.1.0, and leaves what else the owner may have changed.
func (s *systemd) keepDaemons() error {
	old, err := os.ReadFile(s.path)
	mended := bytes.Replace(old, []byte("\nKillMode=mixed\n"), []byte("\nKillMode=process\n"), 1)
	if err != nil || bytes.Equal(old, mended) {
		return err
	}
	if err := disk.Write(s.path, mended, s.mode); err != nil {
		return err
	}
	if err := s.live("daemon-reload"); err != nil {
		return errors.Join(err, disk.Write(s.path, old, s.mode)) // so that it is tried again
	}
	return nil
}

// live is ctl for what only a running systemd can be asked.
func (s *systemd) live(args ...string) error {
	if !systemdRuns() {
		return nil
	}
	return s.ctl(args...)
}

func (s *systemd) check(command []string, later bool) error {
	if strings.ContainsAny(command[0], `"'\$`) {
		return fleet.Invalid("systemd cannot run a program from %s", folderOf(command)).WithHint("choose a folder with no quote, backslash or $ in its path")
	}
	if !later && !systemdRuns() {
		return fleet.Conflict("systemd is not running here").
			WithHint("in a container, run edgectl in the foreground; for a disk image, use `bot install --on-first-boot`")
	}
	if s.User {
		if err := s.ctl("show", "--property=Version"); err != nil {
			return fleet.Conflict("this account's systemd cannot be reached: %v", err).WithHint("log in as it directly, rather than through su or sudo")
		}
	}
	return nil
}

func (s *systemd) define(command []string) error {
	if err := s.write(command); err != nil {
		return err
	}
	if err := s.live("daemon-reload"); err != nil {
		return err
	}
	if err := s.ctl("enable", s.Name); err != nil {
		return err
	}
	return syncLinks(filepath.Join(filepath.Dir(s.path), "*.target.wants"))
}

func (s *systemd) remove() error {
	if !exists(s.path) {
		return nil
	}
	return errors.Join(s.ctl("disable", s.Name), removeFile(s.path), s.live("daemon-reload"))
}

func (s *systemd) start() error { return s.ctl("start", s.Name) }
func (s *systemd) stop() error  { return s.live("stop", s.Name) }
