package client

import (
	"context"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
)

const knowledgePath = "/v1/knowledge"

// AllKnowledge returns each name that this identity may see, without its value.
func (c *Client) AllKnowledge(ctx context.Context) ([]fleet.Knowledge, error) {
	return get[[]fleet.Knowledge](ctx, c, knowledgePath)
}

// Knowledge returns a name at the version that is in force.
func (c *Client) Knowledge(ctx context.Context, name string) (*fleet.Knowledge, error) {
	return get[*fleet.Knowledge](ctx, c, named(knowledgePath, name))
}

// WatchKnowledge yields a name as it is, once it has a version, and then each time that changes, until
// ctx ends. When the relay is lost it yields an error and, if the loop goes on, reconnects. A refusal ends it.
func (c *Client) WatchKnowledge(ctx context.Context, name string) iter.Seq2[fleet.Knowledge, error] {
	return watch[fleet.Knowledge](ctx, c, named(knowledgePath, name), "")
}

// OpenKnowledge returns the bytes of a version, or with 0 of the one in force.
func (c *Client) OpenKnowledge(ctx context.Context, name string, version int) (io.ReadCloser, error) {
	request, err := newRequest(ctx, http.MethodGet, named(knowledgePath, name)+"/content?version="+strconv.Itoa(version), nil)
	if err != nil {
		return nil, err
	}
	return c.doBulk(request, transport.AnySize)
}

// NoBots is the target that takes knowledge back from all bots.
const NoBots = "none"

// PutKnowledge makes content the next version, unless it is the one in force already. With no bots, the target stays as it was.
func (c *Client) PutKnowledge(ctx context.Context, name string, content io.Reader, bots string) (*fleet.Knowledge, error) {
	return c.PutKnowledgeWithin(ctx, name, content, bots, Consent{})
}

// PutKnowledgeWithin is PutKnowledge for a caller that asks its user first.
func (c *Client) PutKnowledgeWithin(ctx context.Context, name string, content io.Reader, bots string, consent Consent) (*fleet.Knowledge, error) {
	query := consent.addTo(url.Values{"bots": {bots}})
	return answer[*fleet.Knowledge](ctx, c, http.MethodPut, named(knowledgePath, name)+query, content)
}

// RollBackKnowledge puts a kept version into force, or with 0 the one before the present one.
func (c *Client) RollBackKnowledge(ctx context.Context, name string, version int) (*fleet.Knowledge, error) {
	return c.RollBackKnowledgeWithin(ctx, name, version, Consent{})
}

// RollBackKnowledgeWithin is RollBackKnowledge for a caller that asks its user first.
func (c *Client) RollBackKnowledgeWithin(ctx context.Context, name string, version int, consent Consent) (*fleet.Knowledge, error) {
	query := consent.addTo(url.Values{"version": {strconv.Itoa(version)}})
	return answer[*fleet.Knowledge](ctx, c, http.MethodPost, named(knowledgePath, name)+"/rollback"+query, nil)
}

// RemoveKnowledge removes all versions of a name, from bots too, and returns it as it was.
func (c *Client) RemoveKnowledge(ctx context.Context, name string) (*fleet.Knowledge, error) {
	return c.RemoveKnowledgeWithin(ctx, name, Consent{})
}

// RemoveKnowledgeWithin is RemoveKnowledge for a caller that asks its user first.
func (c *Client) RemoveKnowledgeWithin(ctx context.Context, name string, consent Consent) (*fleet.Knowledge, error) {
	return answer[*fleet.Knowledge](ctx, c, http.MethodDelete, named(knowledgePath, name)+consent.addTo(url.Values{}), nil)
}

// Train trains a model now, and waits. With force it is pushed even if it is worse than the version in force.
func (c *Client) Train(ctx context.Context, name string, force bool) (*fleet.Training, error) {
	return answer[*fleet.Training](ctx, c, http.MethodPost, named(knowledgePath, name)+"/train?force="+strconv.FormatBool(force), nil)
}

// KnowledgeHolders returns the bots that should have a name, with the version that each has.
func (c *Client) KnowledgeHolders(ctx context.Context, name string) ([]fleet.KnowledgeHolder, error) {
	return get[[]fleet.KnowledgeHolder](ctx, c, named(knowledgePath, name)+"/bots")
}

// Rules returns how each rule is getting on, on the bots of a target, or on all if that is empty.
func (c *Client) Rules(ctx context.Context, target string) ([]fleet.Rule, error) {
	return get[[]fleet.Rule](ctx, c, "/v1/rules?"+url.Values{"bots": {target}}.Encode())
}
