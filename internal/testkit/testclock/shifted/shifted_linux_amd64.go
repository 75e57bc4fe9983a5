package shifted

import (
	"syscall"
	"unsafe"
)

// install makes the runtime add *seconds to the wall clock. It reports false if the kernel has given the runtime no clock_gettime.
func install(seconds *int64) bool

// This package imports nothing but syscall, so it is initialised before any that can read the time.
func init() { //nolint:gochecknoinits // the program is not to know of it
	path, set := syscall.Getenv(Variable)
	if !set {
		return
	}
	file, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		panic("open the test's clock: " + err.Error())
	}
	defer syscall.Close(file)
	offset, err := syscall.Mmap(file, 0, 8, syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		panic("map the test's clock: " + err.Error())
	}
	if !install((*int64)(unsafe.Pointer(&offset[0]))) {
		panic("the clock cannot be shifted on a kernel without a vDSO")
	}
}
