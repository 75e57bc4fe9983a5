package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/csv"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
)

const streamsPath = "/v1/streams"

// Streams returns the streams that this identity may use, by name.
func (c *Client) Streams(ctx context.Context) ([]fleet.Stream, error) {
	return get[[]fleet.Stream](ctx, c, streamsPath)
}

// StreamSchema returns the JSON Schema that a stream's records must meet, which may be empty.
func (c *Client) StreamSchema(ctx context.Context, stream string) (json.RawMessage, error) {
	return get[json.RawMessage](ctx, c, named(streamsPath, stream)+"/schema")
}

// Publish stores records, which are a JSON object, an array of them or JSON Lines, of up to
// fleet.MaxBatch. It stores all or none, and once only however often it has to try. A later
// call with the same key, unless that is empty, stores nothing. A full stream is a problem with status 507.
func (c *Client) Publish(ctx context.Context, stream string, records []byte, key string) (*fleet.Published, error) {
	return postOnce[*fleet.Published](ctx, c, func() string { return named(streamsPath, stream) }, records, key)
}

// PublishOptions say how to read what is published. The zero value reads JSON in UTF-8.
type PublishOptions struct {
	// Key is that of Publish.
	Key string
	// Format is json, csv, logfmt, text, combined, syslog, cri, docker or value. It is csv by default if a field that is for CSV is set.
	Format string
	// Encoding is a name such as windows-1252.
	Encoding string
	// Decimal is the mark before the fraction of a number, "." or ",".
	Decimal string
	// Types give fields the type integer, number, boolean or string, beyond what the stream's schema says.
	Types map[string]string
	// Columns name those of CSV that has no header.
	Columns []string
	// Delimiter is taken from the text if it is empty.
	Delimiter string
	// Skip is how many lines come before the header.
	Skip int
}

// PublishText is Publish for text in any format and encoding, which the relay reads.
func (c *Client) PublishText(ctx context.Context, stream string, text []byte, o PublishOptions) (*fleet.Published, error) {
	var types []string
	for _, name := range slices.Sorted(maps.Keys(o.Types)) {
		types = append(types, name+"="+o.Types[name])
	}
	query := url.Values{
		"format": {o.Format}, "encoding": {o.Encoding}, "decimal": {o.Decimal}, "delimiter": {o.Delimiter},
		"skip": {strconv.Itoa(o.Skip)}, "columns": {csvRow(o.Columns)}, "types": {csvRow(types)},
	}
	return postOnce[*fleet.Published](ctx, c, func() string { return named(streamsPath, stream) + "?" + query.Encode() }, text, o.Key)
}

func csvRow(items []string) string {
	var row strings.Builder
	_ = csv.NewWriter(&row).WriteAll([][]string{items}) // a Builder cannot fail
	return strings.TrimSuffix(row.String(), "\n")
}

// postOnce repeats a request that its idempotency key makes safe to repeat.
func postOnce[Out any](ctx context.Context, c *Client, path func() string, body []byte, key string) (out Out, err error) {
	if _, _, err := c.connect(ctx); err != nil {
		return out, err // nothing is under way yet, so there is nothing to wait for
	}
	key = cmp.Or(url.PathEscape(key), rand.Text())
	try := func() error {
		request, err := newRequest(ctx, http.MethodPost, path(), bytes.NewReader(body))
		if err != nil {
			return err
		}
		request.Header.Set("Content-Type", "application/x-ndjson")
		request.Header.Set("Idempotency-Key", key)
		// Unlike do, this does not first try the connection with a round trip, since it can send again.
		conn, _, err := c.connect(ctx)
		if err != nil {
			return err
		}
		response, err := conn.Bulk(int64(len(body))).RoundTrip(request)
		if err != nil {
			if ctx.Err() == nil {
				c.drop(conn)
			}
			return c.explain(ctx, err)
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			problem, _ := io.ReadAll(io.LimitReader(response.Body, fleet.MaxRecord))
			return identity.ProblemIn(response.StatusCode, problem)
		}
		if err := json.NewDecoder(response.Body).Decode(&out); err != nil {
			return c.explain(ctx, err)
		}
		return nil
	}
	var pace pacer
	for err = try(); pace.again(ctx, err); {
		err = try()
	}
	if err != nil {
		err = cmp.Or(ctx.Err(), err)
	}
	return out, err
}

// ReplayDead gives each of a stream's dead letters another chance.
func (c *Client) ReplayDead(ctx context.Context, stream string) (*fleet.Replayed, error) {
	return answer[*fleet.Replayed](ctx, c, http.MethodPost, named(streamsPath, stream)+"/replay-dead", nil)
}

// ReadOptions pick the records to read. The zero value is all that the stream holds.
type ReadOptions struct {
	// Bots is a target. Since and Until bound _time, and After is a _seq.
	Bots         string
	Since, Until time.Time
	After        uint64
	// Dead reads the dead letters, each of which is a fleet.DeadLetter.
	Dead bool
	// Follow goes on with records as they arrive, until ctx ends.
	Follow bool
}

// Read yields a stream's records in order. If the relay is lost on the way it
// resumes where it was, and when following it never gives up. An error is the last thing yielded.
func (c *Client) Read(ctx context.Context, stream string, o ReadOptions) iter.Seq2[fleet.Record, error] {
	return func(yield func(fleet.Record, error) bool) {
		var pace pacer
		begun, o := false, o
		for {
			err := c.readOnce(ctx, stream, o, func() { begun = true }, func(record fleet.Record) bool {
				o.After = record.Seq
				pace.reset()
				return yield(record, nil)
			})
			if err == nil {
				return
			}
			if o.Follow && begun && identity.Retryable(err) && pace.wait(ctx) || begun && pace.again(ctx, err) {
				continue
			}
			yield(fleet.Record{}, cmp.Or(ctx.Err(), err))
			return
		}
	}
}

func (c *Client) readOnce(ctx context.Context, stream string, o ReadOptions, begin func(), yield func(fleet.Record) bool) error {
	query := filterQuery(fleet.Filter{Bots: o.Bots, Since: o.Since, Until: o.Until}) + "&" + url.Values{
		"after": {strconv.FormatUint(o.After, 10)}, "dead": {strconv.FormatBool(o.Dead)}, "follow": {strconv.FormatBool(o.Follow)},
	}.Encode()
	request, err := newRequest(ctx, http.MethodGet, named(streamsPath, stream)+query, nil)
	if err != nil {
		return err
	}
	body, err := c.do(request)
	if err != nil {
		return err
	}
	defer body.Close()
	begin()
	if o.Follow {
		// An open call keeps the session pinging, which is what notices a relay that has gone.
		if call, err := c.newCall(ctx); err == nil {
			defer call.leave(false)
		}
	}
	for lines := bufio.NewReaderSize(body, 64<<10); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(line) == 0 && !o.Follow {
			return nil
		} else if err != nil {
			return c.explain(ctx, err)
		} else if len(line) == 1 {
			continue
		}
		var record fleet.Record
		if err := record.UnmarshalJSON(line[:len(line)-1]); err != nil || !yield(record) {
			return err
		}
	}
}

// Groups returns the groups of workers on a stream, or on all if it is empty.
func (c *Client) Groups(ctx context.Context, stream string) ([]fleet.Group, error) {
	return get[[]fleet.Group](ctx, c, "/v1/groups?"+url.Values{"stream": {stream}}.Encode())
}

func groupPath(stream, group string) string {
	return named(named(streamsPath, stream)+"/groups", group)
}

// DeleteGroup ends a group and its workers, and returns it as it was.
func (c *Client) DeleteGroup(ctx context.Context, stream, group string) (*fleet.Group, error) {
	return answer[*fleet.Group](ctx, c, http.MethodDelete, groupPath(stream, group), nil)
}

// AskOptions say whose reply is wanted, and how long to wait for it.
type AskOptions struct {
	// Group is by default the first to answer.
	Group string
	// Timeout is by default fleet.DefaultReplyWait. Past it the problem has status 504, and the record stays in the stream.
	Timeout time.Duration
}

// Ask publishes one record, and waits for a worker's reply to it.
func (c *Client) Ask(ctx context.Context, stream string, record []byte, o AskOptions) (*fleet.Reply, error) {
	deadline := time.Now().Add(cmp.Or(o.Timeout, fleet.DefaultReplyWait))
	return postOnce[*fleet.Reply](ctx, c, func() string {
		left := max(time.Until(deadline), 0).Truncate(time.Millisecond)
		return named(streamsPath, stream) + "/request?" + url.Values{"group": {o.Group}, "timeout": {left.String()}}.Encode()
	}, record, "")
}
