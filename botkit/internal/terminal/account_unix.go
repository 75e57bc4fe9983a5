//go:build linux || darwin

package terminal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// lookupTimeout bounds a question to a directory, such as LDAP, that may be out of reach.
const lookupTimeout = 10 * time.Second

var errNoAccount = errors.New("no such account")

// account is what a login needs to know. os/user knows neither the shell nor, without cgo, a directory's accounts on Linux.
type account struct {
	Name, Home, Shell string
	UID, GID          int
	Groups            []int
}

// findAccount returns the account, if the bot can become it.
func findAccount(name string) (*account, error) {
	a, err := lookUp(name)
	if errors.Is(err, errNoAccount) {
		return nil, fleet.NotFound("this machine has no account %s", shown(name)).WithHint("its owner can make the account, or correct allow.console")
	}
	if err != nil {
		return nil, fmt.Errorf("look up the account %s: %w", shown(name), err)
	}
	if os.Geteuid() == 0 || os.Geteuid() == a.UID {
		return a, nil
	}
	own := strconv.Itoa(os.Geteuid())
	if current, err := user.Current(); err == nil {
		own = current.Username
	}
	return nil, notOwnAccount(name, own, "the bot does not run as root")
}

// parseAccount reads a line of passwd(5). macOS has three more fields before the last three.
func parseAccount(line string) (*account, error) {
	fields := strings.Split(strings.TrimSpace(line), ":")
	if len(fields) != 7 && len(fields) != 10 {
		return nil, errors.New("its entry does not have the fields of passwd(5)")
	}
	uid, uidErr := parseID(fields[2])
	gid, gidErr := parseID(fields[3])
	home, shell := fields[len(fields)-2], fields[len(fields)-1]
	return &account{Name: fields[0], UID: uid, GID: gid, Home: cmp.Or(home, "/"), Shell: cmp.Or(shell, "/bin/sh")}, errors.Join(uidErr, gidErr)
}

// parseID takes negative ids too, as macOS gives nobody, but not -1: to the system that means "leave it as it is".
func parseID(text string) (int, error) {
	id, err := strconv.ParseInt(text, 10, 64)
	if err != nil || id < -1<<31 || id >= 1<<32-1 || id == -1 {
		return 0, fmt.Errorf("%q is not the id of an account or a group", shown(text))
	}
	return int(id), nil
}

func (a *account) addGroups(ids []string) error {
	for _, text := range ids {
		id, err := parseID(text)
		if err != nil {
			return err
		}
		a.Groups = append(a.Groups, id)
	}
	return nil
}

// askSystem looks an account up through the C library, by way of a program that prints its line of passwd(5).
func askSystem(name string, argv ...string) (*account, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	line, err := exec.CommandContext(ctx, argv[0], append(argv[1:], "--", name)...).Output()
	if ctx.Err() != nil {
		return nil, fmt.Errorf("%s did not answer in %s", argv[0], lookupTimeout)
	}
	if _, refused := errors.AsType[*exec.ExitError](err); refused || errors.Is(err, exec.ErrNotFound) {
		return nil, errNoAccount
	}
	if err != nil {
		return nil, err
	}
	a, err := parseAccount(string(line))
	if err != nil {
		return nil, err
	}
	if !strings.EqualFold(a.Name, name) && strconv.Itoa(a.UID) == name {
		return nil, errNoAccount // it was taken for an id
	}
	groups, err := exec.CommandContext(ctx, "id", "-G", "--", a.Name).Output()
	if err != nil {
		return nil, fmt.Errorf("list its groups: %w", err)
	}
	return a, a.addGroups(strings.Fields(string(groups)))
}

func (a *account) variables() []string {
	return []string{"HOME=" + a.Home, "USER=" + a.Name, "LOGNAME=" + a.Name, "SHELL=" + a.Shell, "PATH=" + loginPath}
}
