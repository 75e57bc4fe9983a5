package client

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
)

func lakePath(route, stream string) string {
	return "/v1/lake" + route + "?" + url.Values{"stream": {stream}}.Encode()
}

// Lake returns what the lake holds of a stream, or of each if that is empty.
func (c *Client) Lake(ctx context.Context, stream string) ([]fleet.LakeStream, error) {
	return get[[]fleet.LakeStream](ctx, c, lakePath("", stream))
}

// FlushLake is Lake, once every record that the streams had at the call is in a file.
func (c *Client) FlushLake(ctx context.Context, stream string) ([]fleet.LakeStream, error) {
	return answer[[]fleet.LakeStream](ctx, c, http.MethodPost, lakePath("/flush", stream), nil)
}

// AdoptLake makes the relay's place the fleet's lake, without the files of the last one. Then it is FlushLake,
// of all that the streams still hold.
func (c *Client) AdoptLake(ctx context.Context) ([]fleet.LakeStream, error) {
	return answer[[]fleet.LakeStream](ctx, c, http.MethodPost, "/v1/lake/adopt", nil)
}

// CheckLake reads every file of a stream's lake, or of each if that is empty, and lists those that are damaged or missing.
func (c *Client) CheckLake(ctx context.Context, stream string) (*fleet.LakeCheck, error) {
	return get[*fleet.LakeCheck](ctx, c, lakePath("/check", stream))
}

// MendLake is CheckLake that writes harmed files again from their streams. With acceptLoss
// it gives up the rows that cannot be had again, so that searches are no longer partial.
func (c *Client) MendLake(ctx context.Context, stream string, acceptLoss bool) (*fleet.LakeCheck, error) {
	path := lakePath("/mend", stream) + "&accept_loss=" + strconv.FormatBool(acceptLoss)
	return answer[*fleet.LakeCheck](ctx, c, http.MethodPost, path, nil)
}

// LakeSchema returns a stream's columns, which are none until it has a file.
func (c *Client) LakeSchema(ctx context.Context, stream string) ([]fleet.LakeColumn, error) {
	return get[[]fleet.LakeColumn](ctx, c, named(streamsPath, stream)+"/columns")
}

// LakeViews returns the DuckDB view of a stream, or of each if that is empty. A stream with no files has none.
func (c *Client) LakeViews(ctx context.Context, stream string) ([]fleet.LakeView, error) {
	return get[[]fleet.LakeView](ctx, c, lakePath("/sql", stream))
}

// SearchOptions pick the records to find. The zero value is all of them.
type SearchOptions struct {
	// Text must be in one of a record's values, in any case. Where is a condition: see docs/expressions.md.
	Text, Where string
	// The filter's Limit keeps only so many of the newest, in order of time. Zero is no limit.
	fleet.Filter
	// Warn, if set, is told of damage to the lake that took no record from the answer.
	Warn func(*fleet.Problem)
}

// Search yields the records that match, from the lake and the stream, each once. An error is the last thing yielded.
// If a file is damaged or missing, all else is yielded, and then an error for which fleet.IsPartial holds.
func (c *Client) Search(ctx context.Context, stream string, o SearchOptions) iter.Seq2[fleet.Record, error] {
	return func(yield func(fleet.Record, error) bool) {
		query := filterQuery(o.Filter) + "&" + url.Values{"text": {o.Text}, "where": {o.Where}}.Encode()
		request, err := newRequest(ctx, http.MethodGet, named(streamsPath, stream)+"/search"+query, nil)
		var body io.ReadCloser
		if err == nil {
			request.Header.Set("Accept", "application/x-ndjson, "+fleet.ProblemMediaType)
			body, err = c.do(request)
		}
		if err != nil {
			yield(fleet.Record{}, err)
			return
		}
		defer body.Close()
		for lines := bufio.NewReaderSize(body, 64<<10); ; {
			var record fleet.Record
			line, err := lines.ReadBytes('\n')
			switch {
			case errors.Is(err, io.EOF) && len(line) == 0:
				return
			case ctx.Err() != nil:
				err = ctx.Err()
			case err != nil:
				err = fleet.Problemf(http.StatusBadGateway, "the search was cut short, so there may be more matches: %v", err).
					WithHint("try again; if a file cannot be read, the relay's log names it")
			case len(line) == 1: // the relay's reason for ending early follows
				reason, _ := lines.ReadBytes('\n')
				var problem fleet.Problem
				if json.Unmarshal(reason, &problem) == nil && problem.Status == http.StatusOK {
					if o.Warn != nil {
						o.Warn(&problem)
					}
					return
				}
				err = identity.ProblemIn(cmp.Or(problem.Status, http.StatusBadGateway), reason)
			default:
				err = record.UnmarshalJSON(line[:len(line)-1])
			}
			if !yield(record, err) || err != nil {
				return
			}
		}
	}
}
