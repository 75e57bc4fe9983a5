package s3

import (
	"context"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
)

// Folders implements objects.Shared.
func (s *Store) Folders(ctx context.Context) (names []string, err error) {
	prefix := strings.TrimPrefix(s.key(".")+"/", "/")
	for found := range s.core.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: prefix}) {
		if found.Err != nil {
			return nil, s.failed("list", ".", found.Err)
		}
		if name, isFolder := strings.CutSuffix(strings.TrimPrefix(found.Key, prefix), "/"); isFolder {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, ctx.Err()
}
