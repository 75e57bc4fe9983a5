// Package s3 owns files under a prefix of a bucket, on S3 or a server that speaks its protocol.
package s3

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
)

const (
	amazon = "https://s3.amazonaws.com"
	// requestTime bounds a request, none of which is larger than a part.
	requestTime = 10 * time.Minute
)

// Config says where a bucket is. Keys come from nowhere else: no metadata service is ever asked.
type Config struct {
	// URL is s3://BUCKET/PREFIX. Endpoint is the server's URL, by default Amazon's.
	URL, Endpoint, Region              string
	AccessKey, SecretKey, SessionToken string
	// Dial, if set, makes every connection, and no proxy is used. TLS is optional too.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	TLS  *tls.Config
}

// FromEnvironment returns the Config that the usual AWS variables, or the AWS credentials file, give to a URL.
func FromEnvironment(place string) (Config, error) {
	keys, _ := credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}).GetWithContext(nil)
	if keys.AccessKeyID == "" || keys.SecretAccessKey == "" {
		return Config{}, fleet.Invalid("there are no keys for S3").WithHint("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and AWS_ENDPOINT_URL unless it is Amazon's")
	}
	return Config{
		URL: place, Endpoint: cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL")),
		Region:    cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		AccessKey: keys.AccessKeyID, SecretKey: keys.SecretAccessKey, SessionToken: keys.SessionToken,
	}, nil
}

// Store is an objects.Shared.
type Store struct {
	core           *minio.Core
	transport      *http.Transport
	bucket, prefix string
}

// Open checks the config. It makes no request.
func Open(c Config) (*Store, error) {
	place, err := url.Parse(c.URL)
	if err != nil || place.Scheme != "s3" || place.User != nil || s3utils.CheckValidBucketName(place.Host) != nil {
		return nil, fleet.Invalid("the place on S3 is not valid").WithHint("write it like s3://BUCKET/PREFIX")
	}
	server, err := url.Parse(cmp.Or(c.Endpoint, amazon))
	if err != nil || server.Scheme != "http" && server.Scheme != "https" || server.Host == "" || strings.Trim(server.Path, "/") != "" {
		return nil, fleet.Invalid("the endpoint of S3 is not valid").WithHint("write it like https://s3.example.com")
	}
	s := &Store{bucket: place.Host, prefix: strings.Trim(place.Path, "/"), transport: &http.Transport{
		DialContext: c.Dial, TLSClientConfig: c.TLS, DisableCompression: true,
		TLSHandshakeTimeout: 15 * time.Second, ResponseHeaderTimeout: 2 * time.Minute, IdleConnTimeout: time.Minute,
	}}
	if c.Dial == nil {
		s.transport.Proxy, s.transport.DialContext = http.ProxyFromEnvironment, (&net.Dialer{Timeout: 15 * time.Second}).DialContext
	}
	s.core, err = minio.NewCore(server.Host, &minio.Options{
		Creds:  credentials.NewStaticV4(c.AccessKey, c.SecretKey, c.SessionToken),
		Secure: server.Scheme == "https", Region: c.Region, Transport: conditionalDeletes{s.transport}, MaxRetries: 3,
	})
	return s, err
}

// Close implements objects.Store.
func (s *Store) Close() error {
	s.transport.CloseIdleConnections()
	return nil
}

func (s *Store) key(name string) string {
	return strings.TrimPrefix(path.Join("/", s.prefix, name), "/")
}

// Locate implements objects.Store.
func (s *Store) Locate(name string) string { return "s3://" + path.Join(s.bucket, s.key(name)) }

func (s *Store) failed(doing, name string, err error) error {
	if err == nil {
		return nil
	}
	if answer, ok := errors.AsType[minio.ErrorResponse](err); ok {
		switch answer.Code {
		case minio.NoSuchKey:
			err = fs.ErrNotExist
		case minio.PreconditionFailed, "ConditionalRequestConflict":
			err = objects.ErrReplaced
		}
	}
	return fmt.Errorf("%s %s: %w", doing, s.Locate(name), err)
}

// List implements objects.Store.
func (s *Store) List(ctx context.Context, folder string) (files []objects.Info, err error) {
	prefix := strings.TrimPrefix(s.key(folder)+"/", "/")
	for found := range s.core.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		if found.Err != nil {
			return nil, s.failed("list", folder, found.Err)
		} else if !strings.HasSuffix(found.Key, "/") {
			files = append(files, objects.Info{Name: path.Join(folder, strings.TrimPrefix(found.Key, prefix)), Size: found.Size})
		}
	}
	objects.Sort(files)
	return files, ctx.Err()
}

// Remove implements objects.Store.
func (s *Store) Remove(ctx context.Context, name string) error {
	return s.failed("remove", name, s.core.RemoveObject(ctx, s.bucket, s.key(name), minio.RemoveObjectOptions{}))
}

// Tidy implements objects.Store.
func (s *Store) Tidy(ctx context.Context, prefix string) (err error) {
	keys := s.key(prefix)
	if strings.HasSuffix(prefix, "/") {
		keys += "/"
	}
	for upload := range s.core.ListIncompleteUploads(ctx, s.bucket, keys, true) {
		if err = cmp.Or(err, upload.Err); err == nil {
			err = s.core.AbortMultipartUpload(ctx, s.bucket, upload.Key, upload.UploadID)
		}
	}
	return s.failed("tidy", prefix, err)
}

type object struct {
	ctx           context.Context
	store         *Store
	name, version string
	size          int64
}

// Open implements objects.Store.
func (s *Store) Open(ctx context.Context, name string) (objects.Object, error) {
	info, err := s.core.StatObject(ctx, s.bucket, s.key(name), minio.StatObjectOptions{})
	if err != nil {
		return nil, s.failed("open", name, err)
	}
	return &object{ctx, s, name, info.ETag, info.Size}, nil
}

func (o *object) Size() int64     { return o.size }
func (o *object) Version() string { return o.version }
func (o *object) Close() error    { return nil }

func (o *object) ReadAt(p []byte, offset int64) (int, error) {
	size := min(int64(len(p)), o.size-offset)
	if offset < 0 || size <= 0 {
		return 0, io.EOF
	}
	var options minio.GetObjectOptions
	if err := errors.Join(options.SetRange(offset, offset+size-1), options.SetMatchETag(o.version)); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(o.ctx, requestTime)
	defer cancel()
	body, _, _, err := o.store.core.GetObject(ctx, o.store.bucket, o.store.key(o.name), options)
	if minio.ToErrorResponse(err).Code == minio.InvalidRange {
		err = objects.ErrReplaced
	}
	if err != nil {
		return 0, o.store.failed("read", o.name, err)
	}
	defer body.Close()
	n, err := io.ReadFull(body, p[:size])
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	} else if err == nil && n < len(p) {
		return n, io.EOF
	}
	return n, o.store.failed("read", o.name, err)
}
