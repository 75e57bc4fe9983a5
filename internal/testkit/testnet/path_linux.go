package testnet

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// newNamespace makes a network namespace, which lasts while the file is open.
func newNamespace() (namespace *os.File, err error) {
	err = onBorrowedThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("unshare: %w", err)
		}
		namespace, err = os.Open(threadNamespace)
		return err
	})
	return namespace, err
}

func inNamespace(namespace *os.File, do func() error) error {
	return onBorrowedThread(func() error {
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter the far namespace: %w", err)
		}
		return do()
	})
}

// onBorrowedThread lets do move its thread to another namespace, and brings the thread back, even if do ends the test.
func onBorrowedThread(do func() error) (err error) {
	runtime.LockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer home.Close()
	defer func() {
		// A thread that cannot come back stays locked, so that no other goroutine runs on it.
		if stuck := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); stuck != nil {
			err = errors.Join(err, fmt.Errorf("return to the near namespace: %w", stuck))
			return
		}
		runtime.UnlockOSThread()
	}()
	return do()
}

// openTUN makes a device in the calling thread's namespace. Each read or write of the file is one IP packet.
func openTUN(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	// Go's poller cannot watch the file until it has a device, so os.OpenFile will not do.
	fd, err := unix.Open(tunDevice, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", tunDevice, err)
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("make the device %s: %w", name, err)
	}
	return os.NewFile(uintptr(fd), name), nil
}
