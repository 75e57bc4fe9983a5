package partial

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"runtime"
	"slices"
	"strconv"

	"github.com/edgectl/edgectl/fleet"
)

// Rights are what is asked for a file, in place of what it would have had. Either may be nil.
type Rights struct {
	Mode  *fs.FileMode
	Owner *Owner
}

// AreMet reports whether a file has the rights already.
func (r Rights) AreMet(info fs.FileInfo) bool {
	if r.Mode != nil && info.Mode() != r.Mode.Perm() {
		return false
	}
	if r.Owner == nil {
		return true
	}
	has := ownerOf(info)
	return (r.Owner.user == keep || r.Owner.user == has.user) && (r.Owner.group == keep || r.Owner.group == has.group)
}

// keep is the id that leaves a user or a group as it is.
const keep = -1

// Owner is a user and a group of this machine.
type Owner struct{ user, group int }

// FindOwner looks up USER, USER:GROUP or :GROUP, and refuses one that this process cannot give files to.
// It returns nil for the empty text.
func FindOwner(text string) (*Owner, error) {
	if text == "" {
		return nil, nil
	}
	userName, groupName, err := fleet.ParseOwner(text)
	if err != nil {
		return nil, err
	}
	if runtime.GOOS == "windows" {
		return nil, fleet.Invalid("files on Windows cannot be given an owner")
	}
	owner := &Owner{}
	if owner.user, err = findID("user", userName, userID); err != nil {
		return nil, err
	}
	if owner.group, err = findID("group", groupName, groupID); err != nil {
		return nil, err
	}
	groups, _ := os.Getgroups() // without them, only the process's own group is allowed
	isOwn := slices.Contains([]int{keep, os.Geteuid()}, owner.user) && slices.Contains(append(groups, keep, os.Getegid()), owner.group)
	if os.Geteuid() != 0 && !isOwn {
		return nil, fleet.Invalid("only root can give files to %s, and the destination is written by user %d", text, os.Geteuid())
	}
	return owner, nil
}

// findID takes a number for itself, since an owner need not have an account.
func findID(what, name string, lookup func(name string) (string, error)) (int, error) {
	if name == "" {
		return keep, nil
	}
	if id, err := strconv.ParseUint(name, 10, 31); err == nil {
		return int(id), nil
	}
	id, err := lookup(name)
	if err != nil {
		return 0, fleet.Invalid("the destination's machine has no %s %q", what, name).WithHint("make it first, or give its number")
	}
	return strconv.Atoi(id)
}

func userID(name string) (string, error) {
	found, err := user.Lookup(name)
	if err != nil {
		return "", err
	}
	return found.Uid, nil
}

func groupID(name string) (string, error) {
	found, err := user.LookupGroup(name)
	if err != nil {
		return "", err
	}
	return found.Gid, nil
}

// give does nothing for a nil owner.
func (o *Owner) give(f *os.File) error {
	if o == nil {
		return nil
	}
	if err := f.Chown(o.user, o.group); err != nil {
		return fmt.Errorf("it cannot be given to its owner: %w", errors.Unwrap(err))
	}
	return nil
}
