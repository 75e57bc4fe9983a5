package lake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/parquet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/share"
)

// columnsOnlyFile has every column of the stream and no row. With it a query sees the same
// columns and types whichever days it has, and also if it has none.
const columnsOnlyFile = "date=1970-01-01/0-columns.parquet"

type downloadInput struct {
	Stream   string       `path:"stream"`
	Since    fleet.Moment `query:"since" doc:"Leave out the files with no _time from this on: a time, or a duration before now, such as 1h."`
	Until    fleet.Moment `query:"until" doc:"Leave out the files with no _time before this."`
	MaxBytes int64        `query:"max_bytes" minimum:"0" doc:"Refuse, with 413, if the files take more. By default there is no limit."`
}

// MountDownload adds the route by which a caller gets a stream's files, with no key to the lake's place.
func (s *Service) MountDownload(g *gateway.Gateway) {
	gateway.HandleStream[downloadInput, struct{}](g, gateway.Route{
		Pattern: "GET /v1/streams/{stream}/parquet", Need: gateway.Monitor, ID: "download-lake", Media: []string{"multipart/mixed"},
		Summary: "Write a stream's waiting records to the lake, and give its Parquet files",
	}, s.serveDownload)
}

// download is one answer. Each file is a part of it, and the last part is a fleet.LakeDownload or a problem.
// A file is only ever replaced by one with its rows and later ones, so any version of each gives every record once.
type download struct {
	lake    *streamLake
	parts   *multipart.Writer
	summary fleet.LakeDownload
}

func (s *Service) serveDownload(w http.ResponseWriter, r *http.Request, in *downloadInput) error {
	ctx := r.Context()
	caller := gateway.CallerOf(ctx)
	lakes, err := s.chosen(ctx, caller, in.Stream)
	if err != nil {
		return err
	}
	if _, err := s.readable(ctx); err != nil {
		return err
	}
	peer := share.NewPeer(w)
	leave, err := s.searches.Enter(ctx, caller.By, peer)
	if err != nil {
		return err
	}
	defer leave()

	d := &download{lake: lakes[0], parts: multipart.NewWriter(peer.Response(gateway.ReadPatience)), summary: fleet.LakeDownload{Stream: in.Stream}}
	files, err := d.choose(ctx, in)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "multipart/mixed; boundary="+d.parts.Boundary())
	if err := d.sendAll(ctx, files); err != nil {
		d.finish(fleet.ProblemMediaType, fleet.AsProblem(err))
		return nil
	}
	d.finish("application/json", &d.summary)
	return nil
}

// choose writes the records that wait, and returns the files that may have rows of the times asked for.
func (d *download) choose(ctx context.Context, in *downloadInput) ([]*file, error) {
	sl := d.lake
	if err := d.checkServable(); err != nil {
		return nil, err
	}
	if sl.pending() > 0 {
		if err := sl.flush(ctx); err != nil {
			d.summary.Unwritten, d.summary.WriteError = sl.pending(), err.Error()
		}
	}
	times := everything
	if since := time.Time(in.Since); !since.IsZero() {
		times.least = since.UnixMicro()
	}
	if until := time.Time(in.Until); !until.IsZero() {
		times.greatest = until.Add(-1).UnixMicro()
	}
	files, err := sl.reconcile(ctx, sl.name, times)
	if err != nil {
		return nil, err
	}
	files = slices.DeleteFunc(files, func(f *file) bool { return !f.Times.meets(times) })
	var size int64
	for _, f := range files {
		size += f.Size
	}
	if in.MaxBytes > 0 && size > in.MaxBytes {
		return nil, fleet.Problemf(http.StatusRequestEntityTooLarge, "the files of %s take %s, which is over the limit of this download", sl.name, humanize.IBytes(uint64(size)))
	}
	return files, nil
}

func (d *download) sendAll(ctx context.Context, files []*file) error {
	for _, f := range files {
		err := objects.ErrReplaced
		for errors.Is(err, objects.ErrReplaced) {
			err = d.send(ctx, f.Name)
		}
		if err != nil {
			return err
		}
		// One that has left the catalog was past its retention.
		if now := d.lake.catalog.get(f.Name); now != nil && d.lake.isFaulty(now) {
			d.summary.Faults = append(d.summary.Faults, d.lake.faultOf(now))
		}
	}
	// Columns are stored before any file that has them, so they are read after the files.
	known, err := d.lake.readSettledColumns(ctx)
	if err != nil {
		return err
	}
	d.summary.View, _ = json.Marshal(known.view()) // it is plain data
	part, err := d.begin(columnsOnlyFile)
	if err != nil {
		return err
	}
	d.summary.Files = append(d.summary.Files, columnsOnlyFile)
	if err := parquet.NewWriter(part, known.plain()).Close(); err != nil {
		return err
	}
	return d.checkServable()
}

// checkServable refuses while the files may have erased rows, since a file is sent as it is.
// It also keeps what is left of a stream that is deleted meanwhile from passing for all of it.
func (d *download) checkServable() error {
	if err := d.lake.checkExists(); err != nil {
		return err
	}
	if !d.lake.reader.Erasing() {
		return nil
	}
	return fleet.Conflict("records are being erased from the files of %s", d.lake.name).WithHint("try again once that has ended; `edgectl search` answers meanwhile")
}

// send lists a file in the summary once all of one version has been sent, and found whole. A later part of the same name replaces an earlier one.
func (d *download) send(ctx context.Context, name string) error {
	sl := d.lake
	if f := sl.catalog.get(name); f != nil && f.Checksum == 0 && f.Harm == "" {
		if err := sl.examine(ctx, name, true); err != nil { // which gives it one
			return err
		}
	}
	o, err := sl.open(ctx, name)
	if errors.Is(err, errUnreadable) {
		return nil
	} else if err != nil {
		return err
	}
	defer o.Close()
	// In this order, a version from before an erasure is either refused here or found to have been replaced.
	if err := d.checkServable(); err != nil {
		return err
	}
	f := sl.catalog.get(name)
	if f == nil || f.Harm == fleet.LakeDamaged {
		return nil
	}
	expected := &f.summary
	if o.is(f.found) {
		expected = f.found // an older copy, which lacks some rows
	}
	if !o.is(expected) {
		return objects.ErrReplaced
	}

	relative := strings.TrimPrefix(name, sl.name+"/")
	part, err := d.begin(relative)
	if err != nil {
		return err
	}
	checksum, err := parquet.Checksum(copyingReader{o.Object, part}, o.Size())
	if isDamage(err) || err == nil && expected.Checksum != 0 && checksum != expected.Checksum {
		return d.noteDamage(ctx, name)
	} else if err != nil {
		return fmt.Errorf("send %s: %w", name, err)
	}
	d.summary.Files = append(d.summary.Files, relative)
	d.summary.Bytes += o.Size()
	return nil
}

// noteDamage has the catalog say that a file was read wrongly. If the file then proves whole, its rows must not be left out unsaid.
func (d *download) noteDamage(ctx context.Context, name string) error {
	if err := d.lake.examine(ctx, name, true); err != nil {
		return err
	}
	if f := d.lake.catalog.get(name); f != nil && f.Harm == "" {
		return fleet.Problemf(http.StatusBadGateway, "%s was read wrongly once", name).WithHint("try again")
	}
	return nil
}

// copyingReader writes out what is read, for a reader that goes through a file in order.
type copyingReader struct {
	from io.ReaderAt
	to   io.Writer
}

func (c copyingReader) ReadAt(p []byte, offset int64) (int, error) {
	n, err := c.from.ReadAt(p, offset)
	if _, err := c.to.Write(p[:n]); err != nil {
		return 0, err
	}
	return n, err
}

func (d *download) begin(name string) (io.Writer, error) {
	return d.parts.CreatePart(textproto.MIMEHeader{"Content-Type": {"application/vnd.apache.parquet"}, "Content-Location": {name}})
}

// finish cannot fail but for a caller that has gone.
func (d *download) finish(media string, last any) {
	if part, err := d.parts.CreatePart(textproto.MIMEHeader{"Content-Type": {media}}); err == nil {
		_ = json.NewEncoder(part).Encode(last)
		_ = d.parts.Close()
	}
}

// DownloadSQL returns the DuckDB statement that makes a view of the files that were downloaded to a folder.
// It is made where it is run, so a relay never hands an operator's machine SQL to run.
func DownloadSQL(name, folder string, downloaded *fleet.LakeDownload) (string, error) {
	var v view
	if err := json.Unmarshal(downloaded.View, &v); err != nil {
		return "", fmt.Errorf("read the view of %s: %w", downloaded.Stream, err)
	}
	return v.sql(name, folder), nil
}
