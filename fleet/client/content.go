package client

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/wire"
)

// UploadFile is a file for the relay to keep by its digest.
type UploadFile struct {
	fleet.Content
	// Name is what errors call it.
	Name string
	// Open is called only if the relay lacks the file. Files are opened in their order, one at a time.
	// After a break, that starts again from the first which is still missing.
	Open func() (io.ReadCloser, error)
}

func fileAt(path string, content fleet.Content) UploadFile {
	return UploadFile{Content: content, Name: path, Open: func() (io.ReadCloser, error) { return os.Open(path) }}
}

// DescribeFile reads the file at path for its digest.
func DescribeFile(path string) (UploadFile, error) {
	file := fileAt(path, fleet.Content{})
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return file, fleet.Invalid("%s cannot be read: %v", path, errors.Unwrap(err))
	case !info.Mode().IsRegular():
		return file, fleet.Invalid("%s is not a regular file", path)
	case info.Size() > fleet.MaxContentSize:
		return file, fleet.Invalid("%s is larger than the limit of %d bytes", path, fleet.MaxContentSize)
	}
	f, err := file.Open()
	if err != nil {
		return file, fleet.Invalid("%s cannot be read: %v", path, errors.Unwrap(err))
	}
	defer f.Close()
	file.SHA256, file.Size, err = release.Digest(f)
	return file, err
}

// DescribeBytes is DescribeFile for a file that is in memory.
func DescribeBytes(name string, data []byte) UploadFile {
	file := UploadFile{Name: name, Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }}
	file.SHA256, file.Size, _ = release.Digest(bytes.NewReader(data)) // it reads from memory
	return file
}

// Upload is files for the relay to keep. It frees them after an hour, unless something has come to need them.
type Upload struct {
	// Scope says what they are for: deploy:NAME, or plugins, which also stands for releases.
	Scope string
	Files []UploadFile
	// OnProgress, if set, is told how many have been sent of the bytes that the relay lacks.
	OnProgress func(sent, total int64)
}

// Uploaded counts what the relay lacked.
type Uploaded struct {
	Files int
	Bytes int64
}

// MissingContent returns the digests of the files that Upload would send. Only for an
// admin does the relay count a file that it holds for another scope.
func (c *Client) MissingContent(ctx context.Context, scope string, files []fleet.Content) (missing []string, err error) {
	for some := range slices.Chunk(files, fleet.MaxContentQuery) {
		digests, err := post[[]string](ctx, c, wire.MissingContentPath, fleet.ContentQuery{Scope: scope, Files: some})
		if problem, ok := errors.AsType[*fleet.Problem](err); ok && problem.Status == http.StatusNotFound {
			return nil, errKeepsNoContent
		} else if err != nil {
			return nil, err
		}
		missing = append(missing, digests...)
	}
	return missing, nil
}

var errKeepsNoContent = fleet.Conflict("the relay's version keeps no files for deployments").WithHint("upgrade the relay first")

// Upload sends the files that the relay lacks, and returns once they are on its disk. After a break it goes on with those that had not arrived.
func (c *Client) Upload(ctx context.Context, upload Upload) (Uploaded, error) {
	files, err := c.lacking(ctx, upload)
	if err != nil {
		return Uploaded{}, err
	}
	lacked := countUpload(files)
	var retries pacer
	for len(files) > 0 {
		sent := lacked.Bytes - countUpload(files).Bytes
		err := c.sendContent(ctx, upload.Scope, files, func(size int64) {
			sent += size
			if upload.OnProgress != nil {
				upload.OnProgress(sent, lacked.Bytes)
			}
		})
		if err == nil {
			break
		}
		before := len(files)
		for err != nil && retries.again(ctx, err) {
			files, err = c.lacking(ctx, upload)
		}
		if err != nil {
			return Uploaded{}, err
		}
		if len(files) < before {
			retries.reset()
		}
	}
	return lacked, nil
}

func countUpload(files []transfer.UploadFile) Uploaded {
	count := Uploaded{Files: len(files)}
	for _, file := range files {
		count.Bytes += file.Size
	}
	return count
}

// lacking returns the files to send, each once and in their order.
func (c *Client) lacking(ctx context.Context, upload Upload) ([]transfer.UploadFile, error) {
	var contents []fleet.Content
	seen := map[string]bool{}
	for _, file := range upload.Files {
		if err := file.Check(); err != nil {
			return nil, fleet.Invalid("%s: %v", file.Name, err)
		}
		if !seen[file.SHA256] {
			contents = append(contents, file.Content)
		}
		seen[file.SHA256] = true
	}
	digests, err := c.MissingContent(ctx, upload.Scope, contents)
	if err != nil {
		return nil, err
	}
	isMissing := map[string]bool{}
	for _, digest := range digests {
		isMissing[digest] = true
	}
	var files []transfer.UploadFile
	for _, file := range upload.Files {
		if isMissing[file.SHA256] {
			files = append(files, transfer.UploadFile(file))
			delete(isMissing, file.SHA256)
		}
	}
	return files, nil
}

func (c *Client) sendContent(ctx context.Context, scope string, files []transfer.UploadFile, progress func(size int64)) error {
	for some := range slices.Chunk(files, fleet.MaxContentFiles) {
		var size int64
		for _, file := range some {
			size += file.Size
		}
		write := func(w io.Writer) error { return transfer.WriteUpload(w, some, progress) }
		if err := c.sendBody(ctx, http.MethodPost, wire.ContentPath+"?scope="+url.QueryEscape(scope), size, write); err != nil {
			return err
		}
	}
	return nil
}

// sendBody makes a request whose body is written as it leaves. If write fails for a reason of its own, that is the error.
func (c *Client) sendBody(ctx context.Context, method, path string, size int64, write func(io.Writer) error) error {
	body, w := io.Pipe()
	request, err := newRequest(ctx, method, path, body)
	if err != nil {
		return err
	}
	written := make(chan error, 1)
	go func() {
		err := write(w)
		w.CloseWithError(err)
		written <- err
	}()
	answer, err := c.doBulk(request, size)
	if err == nil {
		err = answer.Close()
	}
	_ = body.Close()
	if failure := <-written; failure != nil && (err == nil || !errors.Is(failure, io.ErrClosedPipe)) {
		return failure
	}
	return err
}
