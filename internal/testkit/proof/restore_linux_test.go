package proof_test

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/proof"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// restore is a harm that backs the relay up, lets the work go on, loses the relay, and restores it. To mend it is to end the hold.
func (k *work) restore(m *machine) func() {
	// What the restore forgets of a job or a rollout, their operator would have to sort out by hand.
	k.starting.Lock()
	backup, recovery := filepath.Join(k.dir, "fleet.backup"), filepath.Join(k.dir, "recovery")
	k.leaver = k.newKey(fleet.RoleViewer)
	k.retry("the streams before the backup", func(ctx context.Context) (err error) {
		k.restored.Kept, err = k.readStreams(ctx)
		return err
	})
	k.history.Add(proof.Event{Kind: proof.BackingUp})
	k.command("a backup", k.config(), "relay", "backup", backup)

	k.retry("a key to be revoked", func(ctx context.Context) error {
		_, err := k.admin.RevokeAccess(ctx, k.leaver.Name)
		if k.refuses(ctx, k.leaver) == nil {
			return nil // an answer may have been lost
		}
		return errors.Join(err, errors.New("it is still served"))
	})
	for range 3 {
		k.awaitProgress()
	}
	k.loseRelay(m)

	data := filepath.Join(m.disk.path, "restored")
	k.command("the restore", recovery, "relay", "restore", backup, "--data", data)
	m.argv[slices.Index(m.argv, "--data")+1] = data
	m.start()
	k.follower.start(k.world)
	k.awaitHandedBack(recovery)
	return func() {
		defer k.starting.Unlock()
		k.history.Add(proof.Event{Kind: proof.Resuming})
		k.command("the hold to end", recovery, "relay", "resume", "--yes")
		k.retry("the rollouts to go on", k.resumeRollouts)
	}
}

// loseRelay kills the relay at a moment when the run knows every record that it has acknowledged. Runs are still being sent.
func (k *work) loseRelay(m *machine) {
	k.posting.Lock()
	defer k.posting.Unlock()
	reconnect := m.cut(addresses(k.bots, "HOST")...)
	defer reconnect()
	k.restored.Followed = k.follower.stop()
	k.retry("the streams to stand still, and to be in the lake", func(ctx context.Context) error {
		if err := k.flush(ctx); err != nil {
			return err
		}
		rows, err := k.readStreams(ctx)
		if err != nil {
			return err
		}
		grown := len(rows) - len(k.restored.Had)
		k.restored.Had = rows
		return unless(grown == 0, "they have grown by %d", grown)
	})
	m.stop(syscall.SIGKILL)
	k.history.Add(proof.Event{Kind: proof.Restoring})
}

// awaitHandedBack waits, as the operator is told to, until the bots have told the held relay of the revocation.
func (k *work) awaitHandedBack(recovery string) {
	if k.ctx.Err() != nil {
		return
	}
	admin, err := client.Open(client.Options{Config: recovery})
	tf.Check(k.t, err)
	defer admin.Close()
	k.hasty("the held relay to learn of the revocation", func(ctx context.Context) error {
		report, err := admin.Hold(ctx)
		if err != nil {
			return err
		}
		k.tryLeaver(ctx)
		return unless(report.Hold != nil && slices.Contains(report.Hold.Revoked, k.leaver.Name), "its hold is %+v", report.Hold)
	})
}

// refuses returns nil if the relay does not know a key.
func (w *world) refuses(ctx context.Context, key *fleet.Key) error {
	_, err := w.getAs(ctx, key.Key, w.relays[0], "/v1/whoami")
	if hasStatus(err, http.StatusUnauthorized) || hasStatus(err, http.StatusForbidden) {
		return nil
	}
	return errors.Join(errors.New("it was not refused"), err)
}

// tryLeaver notes it in the history if the key that was revoked after the backup is served.
func (k *work) tryLeaver(ctx context.Context) (served bool) {
	_, err := k.getAs(ctx, k.leaver.Key, k.relays[0], "/v1/whoami")
	if err == nil {
		k.history.Add(proof.Event{Kind: proof.LetIn, Source: k.leaver.Name})
	}
	return err == nil
}

// awaitLeaverAnswer waits until the relay either serves that key or refuses it.
func (k *work) awaitLeaverAnswer() {
	if k.leaver == nil {
		return
	}
	k.retry("an answer to the revoked key", func(ctx context.Context) error {
		if k.tryLeaver(ctx) {
			return nil
		}
		return k.refuses(ctx, k.leaver)
	})
}

func (w *world) resumeRollouts(ctx context.Context) error {
	rollouts, err := w.admin.Rollouts(ctx)
	for _, rollout := range rollouts {
		if err == nil && rollout.State == fleet.RolloutPaused {
			_, err = w.admin.ResumeRollout(ctx, rollout.ID)
		}
	}
	return err
}
