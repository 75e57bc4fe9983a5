//go:build unix

package service

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"text/template"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
)

// Run calls main. A signal is how a service is stopped here, so there is nothing to add.
func Run(ctx context.Context, main func(context.Context) int) int { return main(ctx) }

func newManager(spec Spec) (manager, error) {
	switch root := os.Geteuid() == 0; {
	case spec.User && root:
		return nil, fleet.Invalid("--user is for an account other than root").WithHint("run it without sudo, or leave out --user")
	case !spec.User && !root:
		return nil, fleet.Denied("only root may change the system's services").WithHint("run it with sudo, or add --user for a service of your own")
	case runtime.GOOS == "darwin":
		return newLaunchd(spec)
	}
	// In an image that is being built, systemd is the init but is not running.
	first, _ := filepath.EvalSymlinks("/sbin/init")
	script := newSysV(spec)
	if (systemdRuns() || filepath.Base(first) == "systemd") && (spec.User || !exists(script.path)) {
		return newSystemd(spec)
	}
	return script, nil
}

func account() string {
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return strconv.Itoa(os.Geteuid())
}

// secure refuses a folder in which another account could swap the program that root runs.
func secure(dir string) error {
	for path := dir; ; path = filepath.Dir(path) {
		info, err := os.Stat(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		} else if err == nil {
			owner, mode := info.Sys().(*syscall.Stat_t), info.Mode()
			open := mode&0o002 != 0 || mode&0o020 != 0 && owner.Gid != 0
			if owner.Uid != 0 || open && (mode&fs.ModeSticky == 0 || path == dir) {
				return fleet.Invalid("an account other than root can change %s, and the service would run a program from there as root", path).
					WithHint("choose a folder that only root can write to, or install with --user")
			}
			if target, err := filepath.EvalSymlinks(path); err == nil && target != path {
				rest, _ := filepath.Rel(path, dir)
				if err := secure(filepath.Join(target, rest)); err != nil {
					return err
				}
			}
		}
		if path == filepath.Dir(path) {
			return nil
		}
	}
}

// run runs one of the system's tools. Ctrl-C does not reach it, so a step is never cut in half.
func run(argv ...string) error {
	_, err := output(argv...)
	return err
}

// output is run, and returns what the tool printed.
func output(argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*stopWait)
	defer cancel()
	cmd := exec.CommandContext(ctx, tool(argv[0]), argv[1:]...)
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, time.Second
	said, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", strings.Join(argv, " "), err, strings.TrimSpace(string(said)))
	}
	return string(said), nil
}

// tool also looks in /usr/sbin, which su leaves out of PATH.
func tool(name string) string {
	if path := filepath.Join("/usr/sbin", name); exists(path) {
		return path
	}
	return name
}

// syncLinks makes the links that start a service at boot outlast a power cut, which the system's tools do not.
func syncLinks(pattern string) (err error) {
	dirs, _ := filepath.Glob(pattern)
	for _, dir := range dirs {
		err = errors.Join(err, disk.SyncDir(dir))
	}
	return err
}

//go:embed templates
var templates embed.FS

// definition is the file that tells a manager about a service.
type definition struct {
	Spec
	path, template string
	mode           fs.FileMode
	// quote makes text one word of the file's language.
	quote func(string) string
}

// stampPrefix starts a comment that records the command, so that one reader serves every kind of file.
const stampPrefix = "edgectl-service-1:"

// mendScript replaces a shell's file, $0, with a copy of $1 if only that one runs. Nothing of edgectl can do so, since none of it has started.
const mendScript = `runs() { "$1" bot shell --describe 2>/dev/null | grep -q format; }; ` +
	`runs "$0" || { runs "$1" && echo "$0 is damaged or missing, and is replaced by $1" && ` +
	`mkdir -p "${0%/*}" && cp "$1" "$0.tmp" && sync && mv -f "$0.tmp" "$0"; }`

// mendCommand returns what to run before each start, or nil.
func (d *definition) mendCommand(command []string) []string {
	if d.Spare == "" {
		return nil
	}
	return []string{"/bin/sh", "-c", mendScript, command[0], filepath.Join(folderOf(command), d.Spare)}
}

func (d *definition) render(command []string) (string, error) {
	t, err := template.New(d.template).Funcs(template.FuncMap{"quote": d.quote}).ParseFS(templates, "templates/"+d.template)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = t.Execute(&text, struct {
		Spec
		Command, Mend                []string
		Stamp, Dir, Log, LogVariable string
		StopWait, RestartWait        float64
	}{
		d.Spec, command, d.mendCommand(command),
		// An XML comment cannot hold two dashes in a row.
		stampPrefix + strings.ReplaceAll(url.Values{"arg": command}.Encode(), "-", "%2D"),
		folderOf(command), logFile(command), LogVariable, stopWait.Seconds(), restartWait.Seconds(),
	})
	return text.String(), err
}

func (d *definition) write(command []string) error {
	text, err := d.render(command)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(d.path), 0o755); err != nil {
		return err
	}
	return disk.Write(d.path, []byte(text), d.mode)
}

func (d *definition) defined() ([]string, error) {
	text, err := os.ReadFile(d.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if stamp := regexp.MustCompile(stampPrefix + `(\S+)`).FindSubmatch(text); stamp != nil {
		if values, err := url.ParseQuery(string(stamp[1])); err == nil && filepath.IsAbs(values.Get("arg")) {
			return values["arg"], nil
		}
	}
	return nil, fleet.Conflict("%s was not written by this edgectl", d.path).WithHint("stop that service and remove the file, then try again")
}

// AsInvoker calls do as the person who put sudo before a command with this word, with their
// home, or as the caller if nobody did. The whole process is that person meanwhile.
func AsInvoker(word string, do func(name string) error) (err error) {
	u, err := user.LookupId(os.Getenv("SUDO_UID"))
	// Under `sudo -i` or a script, the commands that follow are root's too.
	if err != nil || os.Geteuid() != 0 || !strings.Contains(os.Getenv("SUDO_COMMAND"), " "+word) {
		return do(account())
	}
	uid, _ := strconv.Atoi(u.Uid)
	gid, _ := strconv.Atoi(u.Gid)
	home, egid := os.Getenv("HOME"), os.Getegid()
	defer func() { err = errors.Join(err, syscall.Seteuid(0), syscall.Setegid(egid), os.Setenv("HOME", home)) }()
	if err := errors.Join(os.Setenv("HOME", u.HomeDir), syscall.Setegid(gid), syscall.Seteuid(uid)); err != nil {
		return err
	}
	return do(u.Username)
}
