package client

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/managed"
	"github.com/edgectl/edgectl/internal/release"
)

const policiesPath = "/v1/policies"

const (
	// serialEpoch is the Unix time, the start of 2025, from which a policy's serial counts seconds. The signer's
	// clock sets it, so a relay that has forgotten a push, or lies about one, cannot make an old policy the newer.
	serialEpoch = 1735689600
	// serialSlack is how far the last serial may be ahead of this machine's clock.
	serialSlack = 10 * time.Minute
)

// Policies lists the managed policies, and the names that bots wait for.
func (c *Client) Policies(ctx context.Context) ([]fleet.ManagedPolicy, error) {
	return get[[]fleet.ManagedPolicy](ctx, c, policiesPath)
}

// BotPolicies asks the bots of a target for the policies in force. One that cannot say has an Error.
func (c *Client) BotPolicies(ctx context.Context, target string) ([]fleet.BotPolicy, error) {
	return get[[]fleet.BotPolicy](ctx, c, "/v1/bot-policies"+targetQuery(target))
}

// PolicyDraft is a bot.yaml to sign.
type PolicyDraft struct {
	// Name is what the owners of its bots have written after `managed`. Text is UTF-8.
	Name, Text string
	// Serial is taken from this machine's clock if it is zero.
	Serial int
	Key    KeyFile
}

// SignPolicy returns the request with which PushPolicy sends a draft. It refuses one that holds a literal password.
func (c *Client) SignPolicy(ctx context.Context, draft PolicyDraft) (push fleet.PolicyPush, err error) {
	if err := fleet.CheckPolicyName(draft.Name); err != nil {
		return push, err
	}
	if err := managed.CheckText("the policy", []byte(draft.Text)); err != nil {
		return push, err
	}
	if draft.Serial == 0 {
		if draft.Serial, err = c.nextSerial(ctx, draft.Name); err != nil {
			return push, err
		}
	}
	manifest := release.PolicyManifest(c.profile.CA, draft.Name, draft.Serial, draft.Text)
	if err := manifest.Check(); err != nil {
		return push, err
	}
	key, err := c.signingKey(ctx, draft.Key)
	if err != nil {
		return push, err
	}
	return fleet.PolicyPush{Manifest: manifest.Sign(key), Text: draft.Text}, nil
}

func (c *Client) nextSerial(ctx context.Context, name string) (int, error) {
	all, err := c.Policies(ctx)
	if err != nil {
		return 0, err
	}
	last := 0
	if i := slices.IndexFunc(all, func(p fleet.ManagedPolicy) bool { return p.Name == name }); i >= 0 {
		last = max(all[i].Serial, 0)
	}
	now := time.Now().Unix() - serialEpoch
	if int64(last) > now+int64(serialSlack.Seconds()) || now >= release.MaxSerial {
		return 0, fleet.Conflict("serials follow the signer's clock, which here gives %d, but the relay says that the last of %s was %d", now, name, last).
			WithHint("set this machine's clock; if the last push was signed by a clock that was ahead, give a higher serial with --serial")
	}
	return max(int(now), last+1), nil
}

// PushPolicy starts the rollout of a signed policy. Without push.Yes, one that
// could change several bots is refused with a Problem of status 428 that lists them.
func (c *Client) PushPolicy(ctx context.Context, push fleet.PolicyPush) (*fleet.PolicyPushed, error) {
	return post[*fleet.PolicyPushed](ctx, c, policiesPath, push)
}

// RemovePolicy has the relay forget a managed policy. Its bots keep the bot.yaml that they have.
func (c *Client) RemovePolicy(ctx context.Context, name string) (*fleet.ManagedPolicy, error) {
	return answer[*fleet.ManagedPolicy](ctx, c, http.MethodDelete, named(policiesPath, name), nil)
}
