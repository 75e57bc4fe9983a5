package shell

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"
)

// become leaves it to the service manager, since Windows cannot turn a process into another.
func (*shell) become(string) error { return errStartAgain }

// replaceRunning renames a file over one that may be running. Windows lets that be moved aside but not
// replaced, so for a moment there is none. If the power fails then, Windows does the rename as it boots.
func replaceRunning(from, to string) error {
	// A name of its own, since the request to Windows outlives this call, and must then find nothing.
	ready, aside := to+".ready", to+".replaced"
	if err := os.Rename(from, ready); err != nil {
		return err
	}
	defer os.Remove(ready) // it is gone once renamed
	// Only an administrator may ask this, and only an administrator's shell is a service.
	if renameAtBoot(ready, to) == nil {
		flushRegistry()
	}
	_ = os.Remove(aside) // if it still runs, the rename says so
	if err := os.Rename(to, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Rename(ready, to); err != nil {
		return errors.Join(err, os.Rename(aside, to))
	}
	return nil
}

func renameAtBoot(from, to string) error {
	source, err := windows.UTF16PtrFromString(from)
	if err != nil {
		return err
	}
	target, err := windows.UTF16PtrFromString(to)
	if err != nil {
		return err
	}
	return windows.MoveFileEx(source, target, windows.MOVEFILE_DELAY_UNTIL_REBOOT|windows.MOVEFILE_REPLACE_EXISTING)
}

// flushRegistry puts the renames that wait for a boot on disk.
func flushRegistry() {
	key, err := registry.OpenKey(registry.LOCAL_MACHINE, `SYSTEM\CurrentControlSet\Control\Session Manager`, registry.QUERY_VALUE)
	if err != nil {
		return
	}
	defer key.Close()
	_, _, _ = windows.NewLazySystemDLL("advapi32.dll").NewProc("RegFlushKey").Call(uintptr(key))
}
