package testservers

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// The bucket and keys of the S3 server.
const (
	Bucket    = "edge"
	AccessKey = "AKEDGETESTS"
	SecretKey = "s3-s3cr3t/key+0123456789"
)

// S3 starts SeaweedFS with one bucket. Its URL is the endpoint.
func S3(t testing.TB) *Process {
	t.Helper()
	weed, p := testnet.Need(t, "weed"), newProcess(t)
	config := p.write("s3.json", `{"identities": [{"name": "edge", "actions": ["Admin", "Read", "Write", "List"],
		"credentials": [{"accessKey": "`+AccessKey+`", "secretKey": "`+SecretKey+`"}]}]}`)
	p.ready = func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		c, err := minio.New(p.Address, &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: "us-east-1", MaxRetries: 1})
		p.must(err)
		_ = c.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{}) // it may be there from the last try
		_, err = c.PutObject(ctx, Bucket, "ready", strings.NewReader("1"), 1, minio.PutObjectOptions{})
		return err == nil
	}
	ports := map[string][]string{}
	p.launch(func() *exec.Cmd {
		if ports[p.port] == nil {
			for _, flag := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc"} {
				port := p.freePort()
				ports[p.port] = append(ports[p.port], "-"+flag+"="+port)
				// It also makes a socket for each, in a place that no flag changes.
				service, _, _ := strings.Cut(flag, ".")
				t.Cleanup(func() { _ = os.Remove("/tmp/seaweedfs-" + service + "-grpc-" + port + ".sock") })
			}
		}
		return exec.Command(weed, append([]string{
			"server", "-dir=" + p.dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
			"-master.volumeSizeLimitMB=256", "-volume.max=50", "-volume.minFreeSpace=10MiB", "-filer.localSocket=" + p.path("filer.sock"),
			"-s3", "-s3.ip.bind=127.0.0.1", "-s3.port=" + p.port, "-s3.port.iceberg=0", "-s3.config=" + config, "-s3.localSocket=" + p.path("s3.sock"),
		}, ports[p.port]...)...)
	})
	p.URL = "http://" + p.Address
	return p
}
