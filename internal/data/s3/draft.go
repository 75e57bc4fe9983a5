package s3

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/edgectl/edgectl/data/objects"
)

// A part grows by partSize with each partsPerStep, since a file may have only 10,000.
const partSize, partsPerStep = 8 << 20, 1000

// draft holds one part in memory. A file that needs no more is sent in one request.
type draft struct {
	ctx   context.Context
	store *Store
	name  string
	guard *objects.Guard
	held  []byte
	// upload is set from the first part until the commit.
	upload string
	parts  []minio.CompletePart
}

// Create implements objects.Store.
func (s *Store) Create(ctx context.Context, name string) (objects.Draft, error) {
	return &draft{ctx: ctx, store: s, name: name}, nil
}

func (d *draft) Write(p []byte) (written int, err error) {
	for len(p) > 0 && err == nil {
		room := partSize*(1+len(d.parts)/partsPerStep) - len(d.held)
		n := min(room, len(p))
		d.held, p, written = append(d.held, p[:n]...), p[n:], written+n
		if n == room {
			err = d.sendPart()
		}
	}
	return written, d.store.failed("write", d.name, err)
}

// digest lets the server notice damage on the way. Every server takes this kind.
func (d *draft) digest() string {
	sum := md5.Sum(d.held)
	return base64.StdEncoding.EncodeToString(sum[:])
}

func (d *draft) sendPart() (err error) {
	ctx, cancel := context.WithTimeout(d.ctx, requestTime)
	defer cancel()
	s, key := d.store, d.store.key(d.name)
	if d.upload == "" {
		if d.upload, err = s.core.NewMultipartUpload(ctx, s.bucket, key, minio.PutObjectOptions{}); err != nil {
			return err
		}
	}
	part, err := s.core.PutObjectPart(ctx, s.bucket, key, d.upload, len(d.parts)+1, bytes.NewReader(d.held), int64(len(d.held)),
		minio.PutObjectPartOptions{Md5Base64: d.digest(), DisableContentSha256: true})
	d.parts, d.held = append(d.parts, minio.CompletePart{PartNumber: part.PartNumber, ETag: part.ETag}), d.held[:0]
	return err
}

func (d *draft) Commit() error {
	ctx, cancel := context.WithTimeout(d.ctx, requestTime)
	defer cancel()
	s, key := d.store, d.store.key(d.name)
	if d.upload != "" && len(d.held) > 0 {
		if err := d.sendPart(); err != nil {
			return s.failed("write", d.name, err)
		}
	}
	options, err := d.conditions()
	if err != nil {
		return err
	}
	if d.upload == "" {
		options.DisableContentSha256 = true
		_, err = s.core.PutObject(ctx, s.bucket, key, bytes.NewReader(d.held), int64(len(d.held)), d.digest(), "", options)
	} else {
		_, err = s.core.CompleteMultipartUpload(ctx, s.bucket, key, d.upload, d.parts, options)
	}
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		err = objects.ErrReplaced // Amazon's answer to If-Match, once the file has been removed
	}
	if err == nil {
		d.upload = ""
	}
	return s.failed("write", d.name, err)
}

func (d *draft) Discard() {
	if d.upload != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(d.ctx), 5*time.Second)
		defer cancel()
		_ = d.store.core.AbortMultipartUpload(ctx, d.store.bucket, d.store.key(d.name), d.upload) // or Tidy will
	}
	d.upload, d.held = "", nil
}
