package s3

import (
	"context"
	"net/http"

	"github.com/minio/minio-go/v7"

	"github.com/edgectl/edgectl/data/objects"
)

// CreateIf implements objects.Shared, with a conditional write.
func (s *Store) CreateIf(ctx context.Context, name string, guard objects.Guard) (objects.Draft, error) {
	return &draft{ctx: ctx, store: s, name: name, guard: &guard}, nil
}

// conditions confirms the writer's turn, and returns what makes the server check the version.
func (d *draft) conditions() (options minio.PutObjectOptions, err error) {
	switch {
	case d.guard == nil:
		return options, nil
	case d.guard.Version == "":
		options.SetMatchETagExcept("*")
	default:
		options.SetMatchETag(d.guard.Version)
	}
	return options, d.guard.Confirm()
}

// RemoveIf implements objects.Shared, with a conditional delete.
func (s *Store) RemoveIf(ctx context.Context, name string, guard objects.Guard) error {
	if err := guard.Confirm(); err != nil {
		return err
	}
	return s.Remove(context.WithValue(ctx, deleteVersion{}, guard.Version), name)
}

type deleteVersion struct{}

// conditionalDeletes adds the header that the client library has no option for. A signature need not cover it.
type conditionalDeletes struct{ http.RoundTripper }

func (c conditionalDeletes) RoundTrip(r *http.Request) (*http.Response, error) {
	if version, ok := r.Context().Value(deleteVersion{}).(string); ok && r.Method == http.MethodDelete {
		r = r.Clone(r.Context())
		r.Header.Set("If-Match", `"`+version+`"`)
	}
	return c.RoundTripper.RoundTrip(r)
}
