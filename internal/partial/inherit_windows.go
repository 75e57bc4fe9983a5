package partial

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/windows"
)

// shield keeps f, before it is written, from those who may not read the file that it will replace.
// Windows ignores the mode that a file is made with, and gives it the rights of its folder.
func shield(f *os.File, root *os.Root, name string) error {
	_, err := inheritFrom(f, root, name, Rights{Mode: new(fs.FileMode(0o600))})
	return err
}

func inherit(f, old *os.File, info fs.FileInfo, asked Rights) error {
	if err := copySecurity(f, old); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("its access control list cannot be kept: %w", err)
	}
	if asked.Mode != nil {
		return setMode(f, *asked.Mode)
	}
	return setMode(f, info.Mode())
}

func copySecurity(f, old *os.File) error {
	const owners = windows.OWNER_SECURITY_INFORMATION | windows.GROUP_SECURITY_INFORMATION
	security, err := windows.GetSecurityInfo(windows.Handle(old.Fd()), windows.SE_FILE_OBJECT, owners|windows.DACL_SECURITY_INFORMATION)
	if err != nil || security == nil {
		return err
	}
	list, _, err := security.DACL()
	if errors.Is(err, windows.ERROR_OBJECT_NOT_FOUND) {
		return nil // the file system keeps no lists
	} else if err != nil {
		return err
	}
	control, _, err := security.Control()
	if err != nil {
		return err
	}
	var what windows.SECURITY_INFORMATION = windows.DACL_SECURITY_INFORMATION | windows.UNPROTECTED_DACL_SECURITY_INFORMATION
	if control&windows.SE_DACL_PROTECTED != 0 {
		what = windows.DACL_SECURITY_INFORMATION | windows.PROTECTED_DACL_SECURITY_INFORMATION
	}
	// By name, since f was not opened with the right to change its rights.
	if err := windows.SetNamedSecurityInfo(f.Name(), windows.SE_FILE_OBJECT, what, nil, nil, list, nil); err != nil {
		return err
	}
	owner, _, _ := security.Owner()
	group, _, _ := security.Group()
	_ = windows.SetNamedSecurityInfo(f.Name(), windows.SE_FILE_OBJECT, owners, owner, group, nil, nil) // giving a file away takes a privilege
	return nil
}
