package lake_test

import (
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/internal/data/s3"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

// noise returns text that does not compress below half its size.
func noise(seed, size int) string {
	data := make([]byte, size/2)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(data)
	return hex.EncodeToString(data)
}

// newS3Path points the AWS variables at the server, through a proxy. While the result is
// set, each file is stored and its answer is lost, which is the worst that an outage can do.
func newS3Path(t *testing.T, server *testservers.Process) (faulty *atomic.Bool) {
	faulty = new(atomic.Bool)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: server.Address})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if faulty.Load() && filepath.Ext(r.URL.Path) == ".parquet" && r.Method == http.MethodPut {
			proxy.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL_S3": front.URL, "AWS_ACCESS_KEY_ID": testservers.AccessKey, "AWS_SECRET_ACCESS_KEY": testservers.SecretKey,
		"AWS_SESSION_TOKEN": "", "AWS_REGION": "us-east-1",
	} {
		t.Setenv(name, value)
	}
	return faulty
}

// download copies a stream's files to a folder, since DuckDB would fetch an extension to read S3.
func download(t *testing.T, stream string) string {
	config, err := s3.FromEnvironment("s3://" + testservers.Bucket + "/lake")
	tf.Check(t, err)
	store, err := s3.Open(config)
	tf.Check(t, err)
	defer store.Close()
	files, err := store.List(t.Context(), stream)
	tf.Check(t, err)
	dir := t.TempDir()
	for _, f := range files {
		data, err := objects.Read(t.Context(), store, f.Name, f.Size)
		tf.Check(t, err)
		tf.Write(t, filepath.Join(dir, f.Name), string(data))
	}
	return dir
}
