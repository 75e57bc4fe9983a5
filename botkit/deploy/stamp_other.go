//go:build !linux && !darwin

package deploy

import "io/fs"

func stampOf(info fs.FileInfo) stamp {
	modified := info.ModTime().UnixNano()
	return stamp{size: info.Size(), modified: modified, changed: modified}
}
