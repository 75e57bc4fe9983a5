package upgrade

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/shell"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/service"
	"github.com/edgectl/edgectl/internal/supervision"
)

// restartWait is how long the restart of a shell of 0.1.0 holds new actions back, while it waits for running ones.
const restartWait = 30 * time.Second

// errNotNow is a reason to wait that is nobody's fault.
var errNotNow = errors.New("the shell cannot be renewed just now")

// renewer makes the bot's release its shell, once that has been committed.
type renewer struct {
	*host.Host
	parent  supervision.Shell
	notice  *host.Document
	renewal shell.Renewer
	// renewed is closed when the shell's file is ready for the shell to give way to.
	renewed chan struct{}
}

func newRenewer(h *host.Host, parent supervision.Shell, notice *host.Document) *renewer {
	renewal := shell.Renewer{Dir: h.Dir, Version: h.Version, ShellVersion: parent.Version, FirstShell: parent.IsFirst()}
	return &renewer{h, parent, notice, renewal, make(chan struct{})}
}

// run returns when there is nothing left to do for this release.
func (r *renewer) run(ctx context.Context) {
	if !r.parent.Renewable && !r.parent.IsFirst() {
		return
	}
	retries := await.Backoff{First: 10 * time.Second, Longest: time.Hour, Jitter: 0.5}
	for {
		err := r.attempt(ctx)
		pause := supervision.Pulse
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, shell.ErrNoShell):
			r.Log.Info("the shell stays as it is", "reason", err)
			return
		case err == nil:
			r.warn(r.renewal.Failure())
			return
		case !errors.Is(err, errNotNow) && !errors.Is(err, shell.ErrOnTrial):
			r.warn(err.Error())
			pause = retries.Next()
		}
		if await.Sleep(ctx, pause) != nil {
			return
		}
	}
}

func (r *renewer) warn(why string) {
	// A later shell warns of a renewal that was given up itself.
	if why == "" || why == r.renewal.Failure() && !r.parent.IsFirst() {
		r.Warn("shell renewal", "")
	} else {
		r.Warn("shell renewal", fmt.Sprintf("its shell was not renewed to %s: %s", r.Version, why))
	}
}

// mayGoOn waits for the owner, for the relay, and for any upgrade that has been ordered.
func (r *renewer) mayGoOn() error {
	link, _ := r.Link()
	order, _ := r.notice.Value()
	if link == nil || order != nil || hold(r.Host) != "" {
		return errNotNow
	}
	return r.renewal.Settled()
}

func (r *renewer) attempt(ctx context.Context) error {
	if err := r.mayGoOn(); err != nil {
		return err
	}
	installed := service.ParentShell(r.Dir)
	if installed == nil && r.parent.IsFirst() {
		return nil // it runs from a file of the owner's, and nothing is known to start it again
	}
	if installed != nil {
		if err := installed.UpdateDefinition(); err != nil {
			r.Warn("service", "daemons that its commands start will end with its service, until `bot install` is repeated: "+err.Error())
		}
	}
	replace, giveWay, err := r.renewal.Due()
	if err == nil && replace {
		r.Log.Info("renewing the shell", "from", r.parent.Version, "to", r.Version)
		err = r.renewal.Replace(ctx)
	}
	switch {
	case err != nil || !giveWay:
		return err
	case r.parent.IsFirst():
		return r.restart(ctx, installed)
	}
	close(r.renewed)
	return nil
}

// restart ends a shell of 0.1.0 once no action is running. This bot ends with it.
func (r *renewer) restart(ctx context.Context, installed *service.Shell) error {
	patient, cancel := context.WithTimeout(ctx, restartWait)
	defer cancel()
	resume, err := r.Quiesce(patient)
	if err != nil {
		resume()
		return errors.New("an action or a console is still running")
	}
	err = r.mayGoOn()
	if err == nil {
		r.Log.Info("restarting the shell")
		err = installed.Restart()
	}
	if err == nil {
		err = await.Sleep(ctx, shell.StopWait)
	}
	if ctx.Err() == nil {
		resume()
	}
	return errors.Join(err, errNotNow)
}
