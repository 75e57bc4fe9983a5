package terminal

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf16"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/process"
)

// login is a program, as the bot's account would start it after signing in.
type login struct {
	account, path, dir string
	argv               []string
	// env holds NAME=value by the name in upper case, since Windows ignores a name's case.
	env map[string]string
}

func start(spec *Spec) (program, error) {
	l, err := newLogin(spec)
	if err != nil {
		return program{}, err
	}
	if spec.Plain {
		return l.startOnPipes(spec.BotDir)
	}
	console, err := openPseudoConsole(spec.Size.orDefault())
	if err != nil {
		return program{}, err
	}
	started, err := l.startOnConsole(console)
	if err != nil {
		console.close()
	}
	return started, err
}

func newLogin(spec *Spec) (*login, error) {
	own, err := user.Current()
	if err != nil {
		return nil, fmt.Errorf("look up the bot's account: %w", err)
	}
	_, withoutDomain, _ := strings.Cut(own.Username, `\`)
	// SYSTEM has another name in each language, and is known here by the machine's.
	isSystem := own.Uid == "S-1-5-18"
	if isSystem {
		own.Username, withoutDomain = `NT AUTHORITY\SYSTEM`, "SYSTEM"
	}
	if !strings.EqualFold(spec.Account, own.Username) && !strings.EqualFold(spec.Account, withoutDomain) {
		return nil, notOwnAccount(spec.Account, cmp.Or(withoutDomain, own.Username), "the bot runs on Windows")
	}
	ofAccount, err := accountVariables()
	if err != nil {
		return nil, fmt.Errorf("read the account's environment: %w", err)
	}
	l := &login{account: spec.Account, argv: spec.Argv, dir: `\`, env: map[string]string{}}
	for _, pair := range spec.environment(ofAccount) {
		name, _, _ := strings.Cut(pair, "=")
		l.env[strings.ToUpper(name)] = pair
	}
	if info, err := os.Stat(own.HomeDir); err == nil && info.IsDir() {
		l.dir = own.HomeDir
	}
	if len(l.argv) == 0 {
		l.argv = []string{cmp.Or(l.variable("COMSPEC"), "cmd.exe")}
	}
	l.path, err = l.lookPath(l.argv[0])
	if err != nil {
		return nil, cannotRun(l.argv[0], l.account, err)
	}
	return l, checkBatchArguments(l.path, l.argv[1:])
}

// accountVariables come from the registry, as at a sign-in, and not from the bot's own environment.
func accountVariables() ([]string, error) {
	var token windows.Token
	if err := windows.OpenProcessToken(windows.CurrentProcess(), windows.TOKEN_QUERY|windows.TOKEN_DUPLICATE|windows.TOKEN_IMPERSONATE, &token); err != nil {
		return nil, err
	}
	defer token.Close()
	return token.Environ(false)
}

func (l *login) variable(upperName string) string {
	_, value, _ := strings.Cut(l.env[upperName], "=")
	return value
}

// lookPath is exec.LookPath with the account's PATH and home in place of the bot's.
func (l *login) lookPath(name string) (string, error) {
	if filepath.IsAbs(name) {
		return exec.LookPath(name)
	}
	if strings.ContainsAny(name, `\/`) {
		return exec.LookPath(filepath.Join(l.dir, name))
	}
	for _, folder := range filepath.SplitList(l.variable("PATH")) {
		if path, err := exec.LookPath(filepath.Join(folder, name)); err == nil && filepath.IsAbs(path) {
			return path, nil
		}
	}
	return "", exec.ErrNotFound
}

// checkBatchArguments keeps the promise that no shell reads the arguments: Windows hands those of a batch file to cmd.exe.
func checkBatchArguments(path string, arguments []string) error {
	extension := strings.ToLower(filepath.Ext(path))
	if (extension == ".bat" || extension == ".cmd") && strings.ContainsAny(strings.Join(arguments, ""), "&|<>^%\"\r\n") {
		return fleet.Invalid(`the arguments of a batch file cannot hold a line break or any of &|<>^%%"`).WithHint("to have cmd.exe read them, run `cmd /c`")
	}
	return nil
}

// variables returns them in the order that Windows requires.
func (l *login) variables() (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(l.env)) {
		pairs = append(pairs, l.env[name])
	}
	return pairs
}

func (l *login) startOnPipes(botDir string) (program, error) {
	ours, theirs, err := openPipes()
	if err != nil {
		return program{}, fmt.Errorf("open pipes: %w", err)
	}
	defer closeAll(theirs...)
	cmd := &exec.Cmd{Path: l.path, Args: l.argv, Env: l.variables(), Dir: l.dir, Stdin: theirs[0], Stdout: theirs[1], Stderr: theirs[2]}
	group, err := process.StartGroup(botDir, cmd)
	if err != nil {
		ours.close()
		return program{}, cannotRun(l.argv[0], l.account, err)
	}
	return program{cmd.Process, group, ours}, nil
}

func (l *login) startOnConsole(console *pseudoConsole) (program, error) {
	created, err := l.createSuspended(console.handle)
	if err != nil {
		return program{}, cannotRun(l.argv[0], l.account, err)
	}
	defer windows.CloseHandle(created.Process) //nolint:errcheck // nothing was written
	defer windows.CloseHandle(created.Thread)  //nolint:errcheck // nothing was written
	leader, err := os.FindProcess(int(created.ProcessId))
	if err != nil {
		return program{}, errors.Join(err, windows.TerminateProcess(created.Process, 1))
	}
	group, err := process.Adopt(leader.Pid)
	if err != nil {
		return program{}, errors.Join(err, leader.Kill(), leader.Release())
	}
	return program{leader, group, console}, nil
}

// createSuspended calls Windows itself, since os/exec cannot give a process a pseudo console.
func (l *login) createSuspended(console windows.Handle) (created windows.ProcessInformation, err error) {
	attributes, err := windows.NewProcThreadAttributeList(1)
	if err != nil {
		return created, err
	}
	defer attributes.Delete()
	// This attribute takes the handle itself, which is an address outside Go's memory, where others take a pointer.
	handle := *(*unsafe.Pointer)(unsafe.Pointer(&console))
	if err := attributes.Update(windows.PROC_THREAD_ATTRIBUTE_PSEUDOCONSOLE, handle, unsafe.Sizeof(console)); err != nil {
		return created, err
	}
	startup := windows.StartupInfoEx{ProcThreadAttributeList: attributes.List()}
	startup.Cb = uint32(unsafe.Sizeof(startup))
	// With this flag and no handles, the program gets the console's. Without it, it would get the bot's redirected ones.
	startup.Flags = windows.STARTF_USESTDHANDLES
	const flags = windows.CREATE_SUSPENDED | windows.CREATE_UNICODE_ENVIRONMENT | windows.EXTENDED_STARTUPINFO_PRESENT
	commandLine, environment := windows.ComposeCommandLine(l.argv), strings.Join(l.variables(), "\x00")+"\x00"
	err = windows.CreateProcess(wide(l.path), wide(commandLine), nil, nil, false, flags, wide(environment), wide(l.dir), &startup.StartupInfo, &created)
	return created, err
}

// wide returns text as UTF-16 with a zero at its end. Unlike UTF16PtrFromString, it takes zeros within.
func wide(text string) *uint16 { return &utf16.Encode([]rune(text + "\x00"))[0] }
