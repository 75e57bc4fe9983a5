package client

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

func targetQuery(target string) string { return "?" + url.Values{"target": {target}}.Encode() }

func filterQuery(f fleet.Filter) string {
	query := url.Values{}
	if f.Bots != "" {
		query.Set("bots", f.Bots)
	}
	if f.By != "" {
		query.Set("by", f.By)
	}
	if !f.Since.IsZero() {
		query.Set("since", f.Since.Format(time.RFC3339Nano))
	}
	if !f.Until.IsZero() {
		query.Set("until", f.Until.Format(time.RFC3339Nano))
	}
	if f.Limit != 0 {
		query.Set("limit", strconv.Itoa(f.Limit))
	}
	return "?" + query.Encode()
}

// named returns the path of one item of a collection.
func named(collection, name string) string { return collection + "/" + url.PathEscape(name) }

// Whoami returns the client's identity, and what it may do.
func (c *Client) Whoami(ctx context.Context) (*fleet.Whoami, error) {
	return get[*fleet.Whoami](ctx, c, "/v1/whoami")
}

// Bots returns the bots of a target, by name. An empty target lists the fleet,
// even if it has no bots; any other target must match.
func (c *Client) Bots(ctx context.Context, target string) ([]fleet.Bot, error) {
	return get[[]fleet.Bot](ctx, c, "/v1/bots"+targetQuery(target))
}

// Bot returns one bot.
func (c *Client) Bot(ctx context.Context, name string) (*fleet.Bot, error) {
	return get[*fleet.Bot](ctx, c, named("/v1/bots", name))
}

// Label sets and removes labels, and returns the target's bots as they then are.
func (c *Client) Label(ctx context.Context, change fleet.LabelChange) ([]fleet.Bot, error) {
	return c.LabelWithin(ctx, change, Consent{})
}

// Consent is what the user has agreed to, of a change that can reach many bots.
type Consent struct {
	// MaxChanged, if not zero, has a change to more bots than that refused, with status 428 and their names.
	MaxChanged int
	// AllowUnknownLabels is needed if the change's target tests a label that no bot has.
	AllowUnknownLabels bool
}

// addTo returns the query, with the consent.
func (c Consent) addTo(query url.Values) string {
	if c.MaxChanged > 0 {
		query.Set("max_changed", strconv.Itoa(c.MaxChanged))
	}
	if c.AllowUnknownLabels {
		query.Set("allow_unknown_labels", "true")
	}
	return "?" + query.Encode()
}

// forGrant returns the query of a request that gives a grant, which changes no bot.
func (c Consent) forGrant() string {
	return Consent{AllowUnknownLabels: c.AllowUnknownLabels}.addTo(url.Values{})
}

// LabelWithin is Label for a caller that asks its user first.
func (c *Client) LabelWithin(ctx context.Context, change fleet.LabelChange, consent Consent) ([]fleet.Bot, error) {
	return post[[]fleet.Bot](ctx, c, "/v1/labels"+consent.addTo(url.Values{}), change)
}

// RevokeBot shuts a bot's key out at once. The bot stays listed.
func (c *Client) RevokeBot(ctx context.Context, name string) (*fleet.Bot, error) {
	return answer[*fleet.Bot](ctx, c, http.MethodPost, named("/v1/bots", name)+"/revoke", nil)
}

// RemoveBot shuts a bot's key out and frees its name.
func (c *Client) RemoveBot(ctx context.Context, name string) (*fleet.Bot, error) {
	return answer[*fleet.Bot](ctx, c, http.MethodDelete, named("/v1/bots", name), nil)
}

// Actions returns what each bot of a target offers, by name. Bots that offer the same share one slice.
func (c *Client) Actions(ctx context.Context, target string) ([]fleet.BotActions, error) {
	offers, err := get[[]fleet.Offer](ctx, c, "/v1/actions"+targetQuery(target))
	bots := []fleet.BotActions{}
	for _, offer := range offers {
		for _, name := range offer.Bots {
			bots = append(bots, fleet.BotActions{Bot: name, Actions: offer.Actions})
		}
	}
	slices.SortFunc(bots, func(a, b fleet.BotActions) int { return strings.Compare(a.Bot, b.Bot) })
	return bots, err
}

// Enroll makes an enrolment token, and adds the fleet's release key to it. If the
// fleet has none, that is made in the settings folder.
func (c *Client) Enroll(ctx context.Context, request fleet.TokenRequest) (*fleet.Token, error) {
	token, _, err := c.EnrollWithKey(ctx, request)
	return token, err
}

// Tokens lists enrolment tokens and invites, without their secrets.
func (c *Client) Tokens(ctx context.Context) ([]fleet.Token, error) {
	return get[[]fleet.Token](ctx, c, "/v1/tokens")
}

// RevokeToken ends a token. Bots that have enrolled with it stay.
func (c *Client) RevokeToken(ctx context.Context, id string) (*fleet.Token, error) {
	return answer[*fleet.Token](ctx, c, http.MethodDelete, named("/v1/tokens", id), nil)
}

// Runs lists runs, oldest first, without their results.
func (c *Client) Runs(ctx context.Context, filter fleet.Filter) ([]fleet.Run, error) {
	return get[[]fleet.Run](ctx, c, "/v1/runs"+filterQuery(filter))
}

// Run returns a run as it stands.
func (c *Client) Run(ctx context.Context, id fleet.RunID) (*fleet.Run, error) {
	return get[*fleet.Run](ctx, c, named("/v1/runs", id.String()))
}

// Cancel asks the bots of a run to end it, and returns the run as it stands. Wait says what came of it.
func (c *Client) Cancel(ctx context.Context, id fleet.RunID) (*fleet.Run, error) {
	return answer[*fleet.Run](ctx, c, http.MethodPost, named("/v1/runs", id.String())+"/cancel", nil)
}

// Audit returns lines of the audit log, oldest first.
func (c *Client) Audit(ctx context.Context, filter fleet.Filter) ([]fleet.Event, error) {
	return get[[]fleet.Event](ctx, c, "/v1/audit"+filterQuery(filter))
}

// Events returns what has happened to the fleet, oldest first.
func (c *Client) Events(ctx context.Context, filter fleet.Filter) ([]fleet.Event, error) {
	return get[[]fleet.Event](ctx, c, "/v1/events"+filterQuery(filter))
}

// CheckTarget refuses a target that tests a label which no bot has, as the relay does before a change.
func (c *Client) CheckTarget(ctx context.Context, text string) error {
	if !strings.Contains(text, "=") {
		return nil
	}
	target, err := fleet.ParseTarget(text)
	if err != nil {
		return err
	}
	bots, err := c.Bots(ctx, "")
	if err != nil {
		return err
	}
	return fleet.RefuseUnknownLabels(target.CheckSpelling(func(yield func(*fleet.Bot) bool) {
		for i := range bots {
			if !yield(&bots[i]) {
				return
			}
		}
	}, nil))
}
