package screen

import (
	"io"
	"os"
)

// InputWaits reports whether standard input is a file or a pipe that has something unread. It reads nothing.
func (s *Screen) InputWaits() bool {
	in, keyboard := s.In()
	file, isFile := in.(*os.File)
	if keyboard || !isFile {
		return false
	}
	info, err := file.Stat()
	if err != nil {
		return false
	}
	if !info.Mode().IsRegular() {
		return bytesInPipe(file, info) > 0
	}
	offset, err := file.Seek(0, io.SeekCurrent)
	return err == nil && offset < info.Size()
}
