package deploy

import (
	"io/fs"
	"syscall"
)

func stampOf(info fs.FileInfo) stamp {
	system := info.Sys().(*syscall.Stat_t)
	device := uint64(system.Dev) //nolint:unconvert // it is narrower on some systems
	return stamp{device: device, inode: system.Ino, size: info.Size(), modified: info.ModTime().UnixNano(), changed: system.Ctim.Nano()}
}
