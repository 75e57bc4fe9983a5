package testclock

import (
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"
)

// store changes the file's number in one step. A process could see half of a write.
func store(file *os.File, seconds int64) error {
	if err := file.Truncate(8); err != nil {
		return err
	}
	mapped, err := syscall.Mmap(int(file.Fd()), 0, 8, syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return err
	}
	atomic.StoreInt64((*int64)(unsafe.Pointer(&mapped[0])), seconds)
	return syscall.Munmap(mapped)
}
