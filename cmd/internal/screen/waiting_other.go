//go:build !linux

package screen

import "os"

// bytesInPipe relies on macOS and the BSDs giving that as a pipe's size. On Windows it is zero.
func bytesInPipe(_ *os.File, info os.FileInfo) int64 { return info.Size() }
