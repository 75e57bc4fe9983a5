package screen

import (
	"os"

	"golang.org/x/sys/unix"
)

func bytesInPipe(file *os.File, _ os.FileInfo) int64 {
	count, _ := unix.IoctlGetUint32(int(file.Fd()), unix.TIOCINQ) // what is no pipe has none
	return int64(count)
}
