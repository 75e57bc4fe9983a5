//go:build unix

package service

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/edgectl/edgectl/fleet"
)

type sysV struct {
	definition
	// enable and disable are the commands that keep the run levels' links.
	enable, disable []string
}

func newSysV(spec Spec) *sysV {
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	s := &sysV{definition: definition{spec, "/etc/init.d/" + spec.Name, "sysv.sh", 0o755, quote}}
	if _, err := exec.LookPath(tool("update-rc.d")); err == nil {
		s.enable, s.disable = []string{"update-rc.d", s.Name, "defaults"}, []string{"update-rc.d", "-f", s.Name, "remove"}
	} else if _, err := exec.LookPath(tool("chkconfig")); err == nil {
		s.enable, s.disable = []string{"chkconfig", "--add", s.Name}, []string{"chkconfig", "--del", s.Name}
	}
	return s
}

func (s *sysV) about() About { return About{Manager: "sysv", Account: account(), File: s.path} }

func (s *sysV) check([]string, bool) error {
	if s.User {
		return fleet.Invalid("--user needs systemd, which this machine lacks").WithHint("install it for the system, with sudo")
	} else if s.enable == nil {
		return fleet.Conflict("this machine has neither systemd nor SysV's update-rc.d or chkconfig").
			WithHint("have its own service manager run `edgectl bot shell` or `edgectl relay serve`")
	}
	return nil
}

func (s *sysV) defined() ([]string, error) {
	if s.User {
		return nil, nil // the script is the system's
	}
	return s.definition.defined()
}

func (s *sysV) define(command []string) error {
	if err := s.write(command); err != nil {
		return err
	}
	if err := run(s.enable...); err != nil {
		return err
	}
	return syncLinks("/etc/rc?.d")
}

func (s *sysV) remove() error {
	if !exists(s.path) || s.disable == nil {
		return removeFile(s.path)
	}
	return errors.Join(run(s.disable...), removeFile(s.path))
}

// start gives the service none of the caller's environment, as at boot.
func (s *sysV) start() error { return run("env", "-i", s.path, "start") }
func (s *sysV) stop() error  { return run(s.path, "stop") }

// runs reports whether the process is a child of the script's loop.
func (s *sysV) runs(pid int) bool {
	loop, err := os.ReadFile("/var/run/" + s.Name + ".pid")
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status") // after an error it is empty
	return err == nil && strings.Contains(string(status), "\nPPid:\t"+strings.TrimSpace(string(loop))+"\n")
}

// keepDaemons has nothing to do: the script ends only its own process group, and each command has another.
func (s *sysV) keepDaemons() error { return nil }
