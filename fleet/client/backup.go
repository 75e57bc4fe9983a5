package client

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/backup"
	"github.com/edgectl/edgectl/internal/transport"
)

// Backup writes a backup of the relay to w, and checks it on the way. It holds the key of the fleet's authority.
// After an error, what was written is of no use.
func (c *Client) Backup(ctx context.Context, w io.Writer) (*fleet.Backup, error) {
	request, err := newRequest(ctx, http.MethodPost, "/v1/backup", nil)
	if err != nil {
		return nil, err
	}
	body, err := c.doBulk(request, transport.AnySize)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	about, err := backup.Read(io.TeeReader(body, w), nil)
	if _, local := errors.AsType[*fs.PathError](err); err == nil || local {
		return about, err
	} else if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if problem := fleet.AsProblem(err); problem.Status == http.StatusConflict {
		return nil, fleet.Conflict("the relay's backups have a later format than this version can check").WithHint("use the relay's version of edgectl")
	}
	return nil, fleet.Problemf(http.StatusBadGateway, "the backup was cut short: %s", fleet.AsProblem(err).Detail).WithHint("try again; the relay's log may say why")
}
