package client

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transfer"
)

// copiesAtOnce is how many bots a copy works on at a time.
const copiesAtOnce = 16

// CopyRequest is a copy of a file or folder between this machine and the bots of a target.
//
// As with cp, the source goes inside a destination that is a folder or ends with a
// slash, and a source that ends with "/." stands for the folder's contents.
type CopyRequest struct {
	Target string
	// Local is a path on this machine, and Remote an absolute path on the bots.
	Local, Remote string
	// MaxChanged, if not zero, makes CopyTo refuse more bots than that, with status 428.
	MaxChanged int
	// AllowUnknownLabels lets CopyTo go ahead though the target tests a label that no bot has.
	AllowUnknownLabels bool
	// Mode, if set, is the permissions of each file. Otherwise a file that is replaced keeps its own, and a new one gets the source's.
	Mode *fs.FileMode
	// Owner, if set, is USER, USER:GROUP or :GROUP on the destination's machine, for each file and each new folder.
	Owner string
	// Delete removes from a folder's destination what the source does not have, once all else has arrived.
	Delete bool
	// DryRun changes nothing, and lists in each result what would change.
	DryRun bool
	// Progress, if set, is kept up to date.
	Progress *CopyProgress
}

// CopyProgress is how far a copy has come, over all of its bots.
type CopyProgress struct {
	// Done and Total are bytes. Total grows as the files of a folder are come to.
	Done, Total atomic.Int64
	Files       atomic.Int64
	// Bots are those of the target, of which some have Ended and some are Waiting out a break.
	Bots, Ended, Waiting atomic.Int64
}

// CopyTo copies Local to each bot. It returns one result for each, by name, even if ctx ends.
// Breaks are waited out, and a large file goes on from where any earlier copy of it stopped.
// What a bot has already is not sent, and what several need is sent to the relay once.
func (c *Client) CopyTo(ctx context.Context, request CopyRequest) ([]fleet.Copied, error) {
	source, err := transfer.FindLocal(request.Local)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	if _, err := source.Stat(); err != nil {
		return nil, err
	}
	bots, err := c.copyBots(ctx, &request)
	if err != nil {
		return nil, err
	}
	// The relay cannot check the target, since it is asked for each bot's copy apart.
	if !request.AllowUnknownLabels {
		if err := c.CheckTarget(ctx, request.Target); err != nil {
			return nil, err
		}
	}
	if request.MaxChanged > 0 && len(bots) > request.MaxChanged && !request.DryRun {
		problem := fleet.Problemf(http.StatusPreconditionRequired, "the copy can change %d bots", len(bots)).WithHint("confirm it with --yes")
		problem.Bots = bots
		return nil, problem
	}
	rooms := &copyRooms{client: c, isUnused: len(bots) == 1 || request.DryRun}
	defer rooms.close()
	return c.copyEach(ctx, &request, bots, func(ctx context.Context, b *botCopy) error {
		b.ask.Name = sourceName(filepath.ToSlash(request.Local), "/")
		return b.push(ctx, source, rooms.current(ctx))
	})
}

// CopyFrom copies Remote from each bot, as CopyTo does the other way. Unless the
// target is one bot's name, each bot's copy goes in the folder Local/NAME.
func (c *Client) CopyFrom(ctx context.Context, request CopyRequest) ([]fleet.Copied, error) {
	bots, err := c.copyBots(ctx, &request)
	if err != nil {
		return nil, err
	}
	one := len(bots) == 1 && strings.EqualFold(strings.TrimSpace(request.Target), bots[0])
	separators := "/"
	if !strings.HasPrefix(request.Remote, "/") {
		separators = `/\` // the bot runs Windows
	}
	return c.copyEach(ctx, &request, bots, func(ctx context.Context, b *botCopy) error {
		to := transfer.Destination[*transfer.Local]{
			Find: transfer.FindLocal, Reveal: (*transfer.Local).Reveal, Path: request.Local, Name: sourceName(request.Remote, separators),
		}
		if !one {
			if err := fleet.CheckName(b.Bot); err != nil {
				return err
			}
			to.Path = filepath.Join(request.Local, b.Bot) + string(filepath.Separator)
			to.Find = func(path string) (*transfer.Local, error) {
				if _, err := os.Stat(request.Local); request.DryRun && errors.Is(err, fs.ErrNotExist) {
					return transfer.FindLocal(request.Local) // which is as missing as the bot's folder in it
				}
				if err := os.MkdirAll(request.Local, 0o755); err != nil {
					return nil, err
				}
				return transfer.FindLocal(path)
			}
		}
		return b.pull(ctx, to)
	})
}

// sourceName returns the last name of a path, or "" if it stands for a folder's contents.
func sourceName(path, separators string) string {
	path = strings.TrimRight(path, separators)
	if name := path[strings.LastIndexAny(path, separators)+1:]; name != "." && name != ".." {
		return name
	}
	return ""
}

func (c *Client) copyBots(ctx context.Context, request *CopyRequest) (names []string, err error) {
	if strings.TrimSpace(request.Target) == "" || request.Local == "" || request.Remote == "" {
		return nil, fleet.Invalid("a copy needs a target, a path on the bots and a path on this machine")
	}
	if request.Owner != "" {
		if _, _, err := fleet.ParseOwner(request.Owner); err != nil {
			return nil, err
		}
	}
	bots, err := c.Bots(ctx, request.Target)
	if err != nil {
		return nil, err
	}
	// A revoked bot that was asked for by name gets its refusal. Otherwise it is no part of the fleet.
	target, _ := fleet.ParseTarget(request.Target)
	for _, bot := range slices.DeleteFunc(bots, func(b fleet.Bot) bool { return b.Status == fleet.BotRevoked && !target.HasName(b.Name) }) {
		names = append(names, bot.Name)
	}
	if len(names) == 0 {
		return nil, fleet.Conflict("every bot of the target has been revoked")
	}
	return names, nil
}

func (c *Client) copyEach(ctx context.Context, request *CopyRequest, bots []string, attempt func(context.Context, *botCopy) error) ([]fleet.Copied, error) {
	if request.Progress == nil {
		request.Progress = &CopyProgress{}
	}
	request.Progress.Bots.Store(int64(len(bots)))
	results := make([]fleet.Copied, len(bots))
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(copiesAtOnce)
	for i, name := range bots {
		results[i].Bot = name
		group.Go(func() error {
			defer request.Progress.Ended.Add(1)
			return (&botCopy{client: c, request: request, Copied: &results[i]}).run(running, attempt)
		})
	}
	if err := group.Wait(); err != nil {
		return results, err
	}
	return results, ctx.Err()
}
