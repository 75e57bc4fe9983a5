package terminal

import (
	"os"

	"golang.org/x/sys/unix"
)

const (
	loginPath          = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:/opt/homebrew/bin"
	descriptorFolder   = "/dev/fd"
	maxGroups          = 16
	getModes, setModes = unix.TIOCGETA, unix.TIOCSETA
)

func ownExecutable() (string, error) { return os.Executable() }

func lookUp(name string) (*account, error) { return askSystem(name, "/usr/bin/id", "-P") }
