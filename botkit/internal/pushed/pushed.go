// Package pushed owns the bot's side of a managed policy: whether to believe a push, the
// replacing of bot.yaml, and its undoing. It also shows the policy in force to the fleet.
package pushed

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/managed"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// lookEvery is how soon the owner's edit of `managed` is noticed.
	lookEvery = time.Second
	// retryEvery is how often a push that has to wait, as for room on the disk, is tried again.
	retryEvery = 30 * time.Second
	// warningSubject is that of the warning about a push that is not in force.
	warningSubject = "managed policy"
	// pushedFile is what errors call the text of a push.
	pushedFile = "the pushed policy"
)

// keeper keeps bot.yaml as the relay's document says, for as long as its owner allows that.
type keeper struct {
	*host.Host
	document *host.Document
	fleet    identity.Fingerprint

	// Only run changes these. mu guards record against those who show it.
	mu      sync.Mutex
	record  record
	outcome managed.Outcome
}

// Part is a host.Part.
func Part(h *host.Host) (func(context.Context), error) {
	profile, err := identity.LoadProfile(filepath.Join(h.Dir, identity.BotFile))
	if err != nil {
		return nil, err
	}
	k := &keeper{Host: h, document: h.Document(managed.Document), fleet: profile.CA}
	k.load()
	k.report()
	h.Services[managed.ShowService] = k.show
	return k.run, nil
}

// inputs are all that the answer to an order depends on.
type inputs struct {
	revision string
	policy   *policy.Policy
	isFaulty bool
}

func (k *keeper) run(ctx context.Context) {
	k.resumeTrial(ctx)
	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	var answered inputs
	var answeredAt time.Time
	for ctx.Err() == nil {
		order, revision := k.document.Value()
		current, fault := k.Policy.Written()
		now := inputs{revision, current.Policy, fault != nil}
		isRetryDue := k.outcome.State == fleet.UpgradeWaiting && time.Since(answeredAt) > retryEvery
		link, linkChanged := k.Link()
		// Without a link, a trial could only fail.
		if link != nil && (now != answered || isRetryDue) {
			k.settle(k.answer(ctx, order, current, fault))
			answered, answeredAt = now, time.Now()
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-linkChanged:
		case <-k.document.Changed():
		}
	}
}

// answer carries out an order if it may, and says what came of it.
func (k *keeper) answer(ctx context.Context, data []byte, current policy.Written, fault error) managed.Outcome {
	k.forgetIfWithdrawn(current, fault)
	var order managed.Order
	if json.Unmarshal(data, &order) != nil {
		if k.outcome.State == fleet.UpgradeRefused && k.outcome.Name == current.Managed() {
			return k.outcome // the relay takes back what was refused, and the warning should outlast that
		}
		return managed.Outcome{}
	}
	claimed, err := release.Parse(order.Manifest.Text)
	if err != nil || claimed.Kind != release.KindPolicy {
		return managed.Outcome{}
	}
	push := k.pushOf(claimed.Policy.Name, claimed.Policy.Serial)
	switch {
	case push.Name != current.Managed():
		return push.outcome(fleet.UpgradeSkipped, "its owner does not take the policy "+push.Name)
	case push == k.record.Applied.push:
		return push.outcome(fleet.UpgradeApplied, "")
	case push == k.record.Undone.push:
		return push.outcome(fleet.UpgradeRolledBack, k.record.Undone.Reason)
	}
	if err := k.verify(&order, push); err != nil {
		return push.outcome(fleet.UpgradeRefused, err.Error())
	}
	if fault != nil {
		return push.outcome(fleet.UpgradeWaiting, "its owner must first mend "+policy.File)
	}
	next, err := k.Policy.Successor(current, pushedFile, order.Text)
	if err != nil {
		return push.outcome(fleet.UpgradeRefused, err.Error())
	}
	probation := min(max(cmp.Or(order.Probation, fleet.DefaultPolicyProbation), time.Second), fleet.MaxPolicyProbation)
	return k.try(ctx, push, current.Text(), next, probation)
}

// forgetIfWithdrawn notes that the owner has left a policy, so that the bot takes it afresh if they name it again.
func (k *keeper) forgetIfWithdrawn(current policy.Written, fault error) {
	name := k.record.Applied.Name
	if name == "" || name == current.Managed() || fault != nil {
		return
	}
	if k.change(func(r *record) { r.Applied = applied{} }) == nil {
		k.Log.Info("its owner has withdrawn from a managed policy", "policy", name)
	}
}

// verify refuses an order that the release key did not sign for this fleet, or that is older than one before it.
func (k *keeper) verify(order *managed.Order, p push) error {
	key, err := release.Trusted(k.Dir, order.Rotations)
	if err != nil {
		return err
	}
	if _, err := release.VerifyPolicy(order.Manifest, string(order.Text), k.fleet, key); err != nil {
		return err
	}
	if highest := k.record.Serials[p.group()]; p.Serial < highest {
		return fleet.Invalid("its serial %d is older than %d, which this bot has already had", p.Serial, highest).WithHint("push it again")
	}
	return managed.CheckText(pushedFile, order.Text)
}

// settle makes an outcome known to the relay and to the machine's owner.
func (k *keeper) settle(o managed.Outcome) {
	k.outcome = o
	warning := ""
	switch o.State {
	case fleet.UpgradeRefused:
		warning = fmt.Sprintf("it refused serial %d of the policy %s: %s", o.Serial, o.Name, o.Detail)
	case fleet.UpgradeRolledBack:
		warning = fmt.Sprintf("it undid serial %d of the policy %s: %s", o.Serial, o.Name, o.Detail)
	case fleet.UpgradeWaiting:
		warning = fmt.Sprintf("serial %d of the policy %s waits: %s", o.Serial, o.Name, o.Detail)
	}
	k.Warn(warningSubject, warning) // each new warning is also logged
	k.report()
}

func (k *keeper) report() {
	current, _ := k.Policy.Written() // after a bad edit it is the last good one
	status := k.status(current)
	status.Outcome = k.outcome
	text, _ := json.Marshal(status) // it is plain data
	k.document.Report(text)
}

// status says which push the policy p comes from.
func (k *keeper) status(p policy.Written) managed.Status {
	k.mu.Lock()
	applied := k.record.Applied
	k.mu.Unlock()
	status := managed.Status{Managed: p.Managed()}
	if applied.push == k.pushOf(status.Managed, applied.Serial) {
		status.Serial = applied.Serial
		status.Edited = digestOf(p.Text()) != applied.Digest
	}
	return status
}

func (k *keeper) show(_ context.Context, pipe transport.Stream, asked *wire.Pipe) {
	current, fault := k.Policy.Written()
	status := k.status(current)
	shown := fleet.BotPolicy{Managed: status.Managed, Serial: status.Serial, Edited: status.Edited}
	if fault != nil {
		shown.Warning = fault.Error()
	}
	var err error
	if shown.Text, err = current.Show(string(asked.Params) == managed.WithCommands); err != nil {
		shown.Error = err.Error()
	}
	if json.NewEncoder(pipe).Encode(shown) == nil {
		host.Finish(pipe)
	}
}
