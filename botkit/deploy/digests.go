package deploy

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"io/fs"
	"maps"
	"os"
	"time"
)

// timeGrain is the coarsest step in which file systems keep a file's time.
const timeGrain = 2 * time.Second

// digests remembers the digest of the real file at each of a deployment's paths, so that a look reads only those that were touched.
// It is kept only in memory: the first look after a start reads them all.
type digests map[string]remembered

type remembered struct {
	stamp  stamp
	digest string
}

// stamp differs after any change to a file. Where the system keeps the time of the
// last change, no editor can set that back, as it can the time of modification.
type stamp struct {
	device, inode           uint64
	size, modified, changed int64
}

func (d digests) of(path string, info fs.FileInfo, open func() (*os.File, error)) (string, error) {
	now := stampOf(info)
	if known, ok := d[path]; ok && known.stamp == now {
		return known.digest, nil
	}
	// A file that was written just now could be written again with the same stamp.
	isSettled := time.Since(time.Unix(0, now.changed)).Abs() > timeGrain
	f, err := open()
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, f); err != nil {
		return "", failedAt(path, err)
	}
	digest := hex.EncodeToString(sum.Sum(nil))
	delete(d, path)
	if isSettled {
		d[path] = remembered{now, digest}
	}
	return digest, nil
}

func (d digests) keepOnly(kept *set) {
	maps.DeleteFunc(d, func(path string, _ remembered) bool { return kept.find(path) == nil })
}
