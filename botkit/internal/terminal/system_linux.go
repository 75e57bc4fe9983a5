package terminal

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	loginPath          = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	descriptorFolder   = "/proc/self/fd"
	maxGroups          = 65536
	getModes, setModes = unix.TCGETS, unix.TCSETS
)

// ownExecutable is right even after an upgrade has replaced the file.
func ownExecutable() (string, error) { return "/proc/self/exe", nil }

// lookUp reads a local account from the files, since a small system has no getent, and asks that for a directory's.
func lookUp(name string) (*account, error) {
	passwd, err := os.ReadFile("/etc/passwd")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for line := range strings.Lines(string(passwd)) {
		if listed, _, _ := strings.Cut(line, ":"); listed == name {
			return localAccount(line)
		}
	}
	return askSystem(name, "getent", "passwd")
}

func localAccount(line string) (*account, error) {
	a, err := parseAccount(line)
	if err != nil {
		return nil, err
	}
	groups, err := (&user.User{Username: a.Name, Gid: strconv.Itoa(a.GID)}).GroupIds()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return a, a.addGroups(groups)
}
