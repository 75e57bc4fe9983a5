package client

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
)

// DownloadOptions pick the files of a stream. The zero value is all of them.
type DownloadOptions struct {
	// Since and Until leave out the files with no _time between them. The others may have rows outside them too.
	Since, Until time.Time
	// MaxBytes, if set, has the download refused with status 413 if its files take more.
	MaxBytes int64
	// Progress, if set, is written each byte that arrives.
	Progress io.Writer
}

var downloadedName = regexp.MustCompile(`^date=[0-9-]+/[a-z0-9-]+\.parquet$`)

// DownloadLake puts a stream's Parquet files in an empty folder. They have each record that the stream had at the call
// once, unless the answer is Partial. After an error the folder may hold some files, or parts of them.
func (c *Client) DownloadLake(ctx context.Context, stream, folder string, o DownloadOptions) (*fleet.LakeDownload, error) {
	query := filterQuery(fleet.Filter{Since: o.Since, Until: o.Until}) + "&" + url.Values{"max_bytes": {strconv.FormatInt(o.MaxBytes, 10)}}.Encode()
	request, err := newRequest(ctx, http.MethodGet, named(streamsPath, stream)+"/parquet"+query, nil)
	if err != nil {
		return nil, err
	}
	body, err := c.doBulk(request, transport.AnySize)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	progress := o.Progress
	if progress == nil {
		progress = io.Discard
	}
	downloaded, err := saveParts(io.TeeReader(body, progress), folder)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return downloaded, err
}

func saveParts(body io.Reader, folder string) (*fleet.LakeDownload, error) {
	// The first line is the boundary.
	buffered := bufio.NewReaderSize(body, 64<<10)
	opening, err := buffered.ReadString('\n')
	if err != nil {
		return nil, downloadFailed(err)
	}
	parts := multipart.NewReader(io.MultiReader(strings.NewReader(opening), buffered), strings.TrimSpace(strings.TrimPrefix(opening, "--")))
	saved := map[string]bool{}
	for {
		part, err := parts.NextRawPart()
		if err != nil {
			return nil, downloadFailed(err)
		}
		name := part.Header.Get("Content-Location")
		if name == "" {
			return finishDownload(part, folder, saved)
		}
		if !downloadedName.MatchString(name) {
			return nil, fleet.Problemf(http.StatusBadGateway, "the relay sent %q, which is no file of a lake", fleet.Clip(name, 80))
		}
		saved[name] = true
		if err := savePart(filepath.Join(folder, name), part); err != nil {
			return nil, downloadFailed(err)
		}
	}
}

func savePart(path string, part io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = bufio.NewReaderSize(part, 64<<10).WriteTo(file)
	return errors.Join(err, file.Close())
}

// finishDownload reads the last part, and removes the files that the relay found damaged as it sent them.
func finishDownload(last *multipart.Part, folder string, saved map[string]bool) (*fleet.LakeDownload, error) {
	if last.Header.Get("Content-Type") == fleet.ProblemMediaType {
		var problem fleet.Problem
		return nil, cmp.Or(downloadFailed(json.NewDecoder(last).Decode(&problem)), error(&problem))
	}
	var downloaded fleet.LakeDownload
	if err := json.NewDecoder(last).Decode(&downloaded); err != nil {
		return nil, downloadFailed(err)
	}
	for _, name := range downloaded.Files {
		delete(saved, name)
	}
	for name := range saved {
		if err := os.Remove(filepath.Join(folder, name)); err != nil {
			return nil, err
		}
	}
	return &downloaded, nil
}

func downloadFailed(err error) error {
	if _, isLocal := errors.AsType[*os.PathError](err); isLocal || err == nil {
		return err
	}
	return fleet.Problemf(http.StatusBadGateway, "the download was cut short: %v", err).WithHint("try again")
}
