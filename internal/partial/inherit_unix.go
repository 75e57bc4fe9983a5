//go:build linux || darwin

package partial

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// aclAttribute holds a file's access control list on Linux.
const aclAttribute = "system.posix_acl_access"

// contentAttributes vouch for the old content or give it powers, as setuid does, so new content does not get them.
var contentAttributes = []string{"security.capability", "security.ima", "security.evm"}

// shield has nothing to do here: a file that is made with the mode 0600 is private, whatever its folder's default list says.
func shield(*os.File, *os.Root, string) error { return nil }

// inherit keeps f private until its last steps, which open it no further than it will stay.
func inherit(f, old *os.File, info fs.FileInfo, asked Rights) error {
	acl, err := copyAttributes(f, old)
	if err != nil {
		return err
	}
	sameGroup, err := keepOwner(f, info.Sys().(*syscall.Stat_t))
	if err != nil {
		return err
	}
	if err := asked.Owner.give(f); err != nil {
		return err
	}
	mode := info.Mode().Perm()
	switch {
	case asked.Mode != nil:
		mode = asked.Mode.Perm()
	case asked.Owner != nil && asked.Owner.group != keep:
	case !sameGroup && acl != nil:
		mode &= 0o700
	case !sameGroup:
		// People move between the group and the others, so each gets only what both had.
		both := mode >> 3 & mode & 0o7
		mode = mode&0o700 | both<<3 | both
	}
	if err := setACL(f, acl, mode); err != nil {
		return fmt.Errorf("its access control list cannot be kept: %w", err)
	}
	return setMode(f, mode)
}

// keepOwner goes as far as this user may, and reports whether the group was kept.
func keepOwner(f *os.File, old *syscall.Stat_t) (sameGroup bool, err error) {
	for _, uid := range []int{int(old.Uid), -1} {
		err := f.Chown(uid, int(old.Gid))
		if err == nil {
			return true, nil
		}
		if !errors.Is(err, fs.ErrPermission) && !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, syscall.EINVAL) {
			return false, err
		}
	}
	info, err := f.Stat()
	return err == nil && info.Sys().(*syscall.Stat_t).Gid == old.Gid, err
}

// copyAttributes copies all extended attributes but the access control list, which it returns.
func copyAttributes(f, old *os.File) (acl []byte, err error) {
	names, err := sized(func(into []byte) (int, error) { return unix.Flistxattr(int(old.Fd()), into) })
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("its extended attributes cannot be read: %w", err)
	}
	for name := range strings.SplitSeq(string(names), "\x00") {
		// Those of macOS's own hold compressed content, or the history of the old file.
		if name == "" || slices.Contains(contentAttributes, name) || strings.HasPrefix(name, "com.apple.") {
			continue
		}
		value, err := attribute(old, name)
		if err == nil && name == aclAttribute {
			acl = value
			continue
		}
		// A security label may be one that the new file has already, and that this user could not set.
		if has, missing := attribute(f, name); err == nil && (missing != nil || !slices.Equal(has, value)) {
			err = unix.Fsetxattr(int(f.Fd()), name, value, 0)
		}
		if err != nil {
			return nil, fmt.Errorf("its extended attribute %q cannot be kept: %w", name, err)
		}
	}
	return acl, nil
}

func attribute(f *os.File, name string) ([]byte, error) {
	return sized(func(into []byte) (int, error) { return unix.Fgetxattr(int(f.Fd()), name, into) })
}

// sized calls read once for the size of its answer, and again for the answer.
func sized(read func(into []byte) (int, error)) ([]byte, error) {
	size, err := read(nil)
	if err != nil || size == 0 {
		return nil, err
	}
	data := make([]byte, size)
	size, err = read(data)
	if err != nil {
		return nil, err
	}
	return data[:size], nil
}

// setACL gives f a list with the permissions of mode. With none, it takes away the one that f got from its folder.
func setACL(f *os.File, acl []byte, mode fs.FileMode) error {
	if acl == nil {
		if inherited, _ := attribute(f, aclAttribute); inherited == nil {
			return nil
		}
		return unix.Fremovexattr(int(f.Fd()), aclAttribute)
	}
	// A list sets the mode too, so it gets the right one first. Each entry is a tag, permissions and an id.
	const header, entrySize = 4, 8
	const ownerTag, maskTag, othersTag = 0x01, 0x10, 0x20
	bits := map[uint16]fs.FileMode{ownerTag: mode >> 6, maskTag: mode >> 3, othersTag: mode}
	for at := header; at+entrySize <= len(acl); at += entrySize {
		if permissions, inMode := bits[binary.LittleEndian.Uint16(acl[at:])]; inMode {
			binary.LittleEndian.PutUint16(acl[at+2:], uint16(permissions&0o7))
		}
	}
	return unix.Fsetxattr(int(f.Fd()), aclAttribute, acl, 0)
}
