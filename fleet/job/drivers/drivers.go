// Package drivers lists every outside system that a dataset can be on, for a program that wants them all.
package drivers

import (
	"context"
	"net"
	"path"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/data/connector/sql/mysql"
	"github.com/edgectl/edgectl/data/connector/sql/postgres"
	"github.com/edgectl/edgectl/data/connector/sql/sqlite"
	"github.com/edgectl/edgectl/data/connector/sql/sqlserver"
	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/data/s3"
)

// All returns the drivers.
func All() job.Drivers {
	return job.Drivers{
		Database: sql.Datasets{postgres.DatasetDialect(), mysql.DatasetDialect(), sqlserver.DatasetDialect(), sqlite.DatasetDialect()},
		Bucket:   bucket,
	}
}

func bucket(env connector.Env, c *connector.Connection, folder string) (objects.Store, error) {
	secure := c.TLS()
	secure.ServerName = "" // the URL's host is the bucket
	place := c.Parsed()
	place.Path = path.Join("/", place.Path, folder)
	return s3.Open(s3.Config{
		URL: place.String(), Endpoint: c.Server, Region: c.Region, AccessKey: c.AccessKey, SecretKey: c.SecretKey, TLS: secure,
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			return env.Dial(ctx, c, network, address)
		},
	})
}
