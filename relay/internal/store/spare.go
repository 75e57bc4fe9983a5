package store

import (
	"os"
	"path/filepath"

	"github.com/shirou/gopsutil/v4/disk"
)

// Even to start, or to trim a log, JetStream must write a little. So the store keeps a file
// that holds nothing, and gives up a piece of it when something else has filled the disk.

const (
	spareFile  = "spare"
	spareSize  = 2 << 20
	sparePiece = 512 << 10
	// spareRefill is the free disk from which the file is made whole again.
	spareRefill = 4 * spareSize
)

// KeepSpare gives up a piece of the spare file if the disk is full, though never the half that is
// for starts, and makes the file whole if there is room again. On a cluster it does nothing.
func (s *Store) KeepSpare() {
	if s.server == nil {
		return
	}
	if streams := s.server.StoreDir(); streams != "" { // it is empty once the server has stopped
		keepSpare(filepath.Dir(streams), spareSize/2)
	}
}

// keepSpare leaves at least so much of the file in dir. If it fails, the disk is no worse off than without.
func keepSpare(dir string, least int64) {
	usage, err := disk.Usage(dir)
	if err != nil {
		return
	}
	path := filepath.Join(dir, spareFile)
	var size int64
	if info, err := os.Stat(path); err == nil {
		size = info.Size()
	}
	switch {
	case usage.Free < sparePiece/2 && size > least:
		_ = os.Truncate(path, max(size-sparePiece, least))
	case usage.Free >= spareRefill && size < spareSize:
		_ = os.WriteFile(path, make([]byte, spareSize), 0o600)
	}
}
