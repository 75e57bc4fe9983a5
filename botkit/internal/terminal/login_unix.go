//go:build linux || darwin

package terminal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/process"
)

const (
	// loginName is the argv[0] under which the bot's executable carries out a login.
	loginName = "edgectl-login"
	// failureFD is where a login says why it failed. A successful exec closes it.
	failureFD = 3
)

// login is the work between fork and exec. Go runs no code there, and a umask, ignored signals and inherited
// files belong to the whole bot. So the bot starts its own executable, which does the work and becomes the program.
type login struct {
	Account *account
	Env     []string
	// Shell is true if the program is the account's shell, whatever argv[0] is.
	Shell bool
	argv  []string
}

//nolint:gochecknoinits // a custom bot has a main of its own, which must not run in a login
func init() {
	if len(os.Args) < 3 || os.Args[0] != loginName {
		return
	}
	l := &login{argv: os.Args[2:]}
	err := json.Unmarshal([]byte(os.Args[1]), l)
	if err == nil {
		err = l.become()
	}
	_ = json.NewEncoder(os.NewFile(failureFD, "failure")).Encode(fleet.AsProblem(err))
	os.Exit(127)
}

// start returns once the program runs with stdio, which are the other ends of the device. If it fails, it closes the device.
func (l *login) start(botDir string, d device, stdio []*os.File, attributes *syscall.SysProcAttr) (_ program, err error) {
	defer func() {
		if err != nil {
			d.close()
		}
	}()
	executable, err := ownExecutable()
	if err != nil {
		return program{}, err
	}
	settings, err := json.Marshal(l)
	if err != nil {
		return program{}, err
	}
	failure, failureInlet, err := os.Pipe()
	if err != nil {
		return program{}, err
	}
	defer failure.Close()
	cmd := &exec.Cmd{
		Path: executable, Args: append([]string{loginName, string(settings)}, l.argv...),
		// The variables are set only once the login has given up root.
		Env: []string{}, Dir: "/", SysProcAttr: attributes,
		Stdin: stdio[0], Stdout: stdio[1], Stderr: stdio[2], ExtraFiles: []*os.File{failureInlet},
	}
	group, err := process.StartGroup(botDir, cmd)
	closeAll(failureInlet)
	if err != nil {
		return program{}, fmt.Errorf("start a login: %w", err)
	}
	problem := new(fleet.Problem)
	if errors.Is(json.NewDecoder(failure).Decode(problem), io.EOF) {
		return program{cmd.Process, group, d}, nil
	}
	_ = cmd.Wait()
	group.Release()
	return program{}, problem
}

// become replaces this process with the program. It returns only if that fails.
func (l *login) become() error {
	if err := closeFilesOnExec(); err != nil {
		return fleet.Conflict("the bot's open files cannot be listed: %v", err)
	}
	if err := l.Account.assume(); err != nil {
		return fleet.Conflict("the bot cannot become the account %s: %v", shown(l.Account.Name), err).
			WithHint("its service or container must leave it the capabilities SETUID and SETGID")
	}
	syscall.Umask(0o022)
	// An ignored signal stays ignored across exec, but one that is handled goes back to its default.
	signal.Notify(make(chan os.Signal, 1))
	// With no home the program starts in the root, as it does under sshd.
	_ = os.Chdir(l.Account.Home)
	for _, pair := range l.Env {
		name, value, _ := strings.Cut(pair, "=")
		if err := os.Setenv(name, value); err != nil {
			return fleet.Invalid("%q cannot name a variable", shown(name))
		}
	}
	name := l.argv[0]
	if l.Shell {
		name = l.Account.Shell
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return cannotRun(name, l.Account.Name, err)
	}
	err = syscall.Exec(path, l.argv, os.Environ())
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.New("its interpreter does not exist")
	}
	return cannotRun(name, l.Account.Name, err)
}

// closeFilesOnExec covers the files that the bot was itself started with. Those that Go opens need no help.
func closeFilesOnExec() error {
	folder, err := os.Open(descriptorFolder)
	if err != nil {
		return err
	}
	defer folder.Close()
	names, err := folder.Readdirnames(0)
	for _, name := range names {
		if fd, _ := strconv.Atoi(name); fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
	return err
}

// assume gives this process the account's ids and groups, and no others. A bot that is not root is the account already.
func (a *account) assume() error {
	if os.Geteuid() != 0 {
		return nil
	}
	// A container may forbid setgroups even to root, which then needs none.
	held, err := os.Getgroups()
	if err != nil || !slices.Equal(groupSet(os.Getegid(), held), groupSet(a.GID, a.Groups)) {
		if err := syscall.Setgroups(a.Groups[:min(len(a.Groups), maxGroups)]); err != nil {
			return err
		}
	}
	if err := syscall.Setgid(a.GID); err != nil {
		return err
	}
	return syscall.Setuid(a.UID)
}

func groupSet(primary int, others []int) []int {
	all := append([]int{primary}, others...)
	slices.Sort(all)
	return slices.Compact(all)
}
