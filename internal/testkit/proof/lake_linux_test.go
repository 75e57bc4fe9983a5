package proof_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/edgectl/edgectl/internal/testkit/proof"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

// lake is where the relays write Parquet.
type lake struct {
	place string
	env   []string
	// disks has its disk, if it is a folder.
	disks []*disk
	// refuse has it take no more files.
	refuse func() (mend func())
	// folder returns a folder that has its files.
	folder func() string
}

func (w *world) folderLake() lake {
	d := newDisk(w.t, w.dir, "lake")
	return lake{place: d.path, disks: []*disk{d}, refuse: func() func() { return w.fill(d) }, folder: func() string { return d.path }}
}

// s3Lake is SeaweedFS, which listens on the router's loopback, behind a proxy that the machines can reach.
func (w *world) s3Lake() lake {
	server := testservers.S3(w.t)
	listener, err := net.Listen("tcp", routerAddress+":0")
	tf.Check(w.t, err)
	w.t.Cleanup(func() { _ = listener.Close() })
	var full atomic.Bool
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: server.Address})
	proxy.ErrorHandler = func(out http.ResponseWriter, _ *http.Request, _ error) { out.WriteHeader(http.StatusBadGateway) }
	go http.Serve(listener, http.HandlerFunc(func(out http.ResponseWriter, request *http.Request) { //nolint:errcheck // it ends with the listener
		if full.Load() && request.Method == http.MethodPut {
			out.WriteHeader(http.StatusInsufficientStorage)
		} else {
			proxy.ServeHTTP(out, request)
		}
	}))
	return lake{
		place: "s3://" + testservers.Bucket + "/lake",
		env: []string{
			"AWS_ENDPOINT_URL=http://" + listener.Addr().String(), "AWS_REGION=us-east-1",
			"AWS_ACCESS_KEY_ID=" + testservers.AccessKey, "AWS_SECRET_ACCESS_KEY=" + testservers.SecretKey,
		},
		refuse: func() func() {
			full.Store(true)
			return func() { full.Store(false) }
		},
		// DuckDB would have to download an extension to read S3 itself.
		folder: func() string {
			c, err := minio.New(server.Address, &minio.Options{Creds: credentials.NewStaticV4(testservers.AccessKey, testservers.SecretKey, ""), Region: "us-east-1"})
			tf.Check(w.t, err)
			dir := w.t.TempDir()
			for object := range c.ListObjects(w.t.Context(), testservers.Bucket, minio.ListObjectsOptions{Prefix: "lake/", Recursive: true}) {
				tf.Check(w.t, object.Err)
				tf.Check(w.t, c.FGetObject(w.t.Context(), testservers.Bucket, object.Key, filepath.Join(dir, object.Key), minio.GetObjectOptions{}))
			}
			return filepath.Join(dir, "lake")
		},
	}
}

// readLake returns every row of every stream, as DuckDB reads them.
func readLake(t *testing.T, folder string) (rows []proof.Row) {
	for line := range strings.Lines(testservers.DuckDB(t, fmt.Sprintf(
		`SELECT concat_ws(' ', source, n, _seq) FROM read_parquet('%s/**/*.parquet', union_by_name = true)`, folder))) {
		var row proof.Row
		_, err := fmt.Sscan(line, &row.Source, &row.N, &row.Seq)
		tf.Check(t, err)
		rows = append(rows, row)
	}
	return rows
}
