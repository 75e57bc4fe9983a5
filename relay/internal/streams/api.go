package streams

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/eventstream"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/share"
)

type streamInput struct {
	Stream string `path:"stream"`
}

// PublishInput are the parameters of a request whose body is records.
type PublishInput struct {
	Stream string `path:"stream"`
	Key    string `header:"Idempotency-Key" maxLength:"200" doc:"A repeat with the same key, by the same identity within 24 hours, stores nothing."`

	Format    string `query:"format" doc:"json, csv, logfmt, text, combined, syslog, cri, docker or value. By default csv for text/csv or with a parameter that is for CSV, and else json."`
	Encoding  string `query:"encoding" doc:"Such as windows-1252. By default the charset of text/csv, and else UTF-8."`
	Decimal   string `query:"decimal" doc:"The mark before the fraction of a number: a point or a comma."`
	Columns   string `query:"columns" doc:"Names for CSV that has no header, as one row of CSV: A,B."`
	Types     string `query:"types" doc:"Types beyond those of the schema, as one row of CSV: total=number,paid=boolean."`
	Delimiter string `query:"delimiter" doc:"The character between the values of CSV."`
	Skip      int    `query:"skip" doc:"How many lines come before the header of CSV."`
}

type readInput struct {
	Stream string       `path:"stream"`
	Bots   string       `query:"bots" doc:"A target. Only these bots' records are read."`
	Since  fleet.Moment `query:"since" doc:"The earliest _time: a time, or a duration before now, such as 1h."`
	Until  fleet.Moment `query:"until" doc:"Only records whose _time is before this."`
	After  uint64       `query:"after" doc:"Resume after the record with this _seq."`
	Dead   bool         `query:"dead" doc:"Read the stream's dead letters."`
	Follow bool         `query:"follow" doc:"Go on with records as they arrive. An empty line keeps a quiet request open."`
}

// Mount adds the routes of streams.
func (s *Service) Mount(g *gateway.Gateway) {
	g.Raw(gateway.Route{Pattern: "POST " + wire.UploadPath, Need: gateway.Bot}, s.serveUpload)

	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/streams", Need: gateway.Viewer, ID: "list-streams", Summary: "List streams, with their rates and backlog"},
		func(_ context.Context, caller *gateway.Caller, _ *struct{}) ([]fleet.Stream, error) {
			return s.List(caller), nil
		})

	gateway.HandleStream[PublishInput, fleet.Published](g, gateway.Route{
		Pattern: "POST /v1/streams/{stream}", Need: gateway.Device | gateway.Operator, ID: "publish", Media: []string{"application/json"},
		Summary: "Store an object, an array of them, JSON Lines or text/csv: all of it on disk, or none",
	}, s.servePublish)

	gateway.HandleStream[readInput, struct{}](g, gateway.Route{
		Pattern: "GET /v1/streams/{stream}", Need: gateway.Viewer, ID: "read-stream", Summary: "Read or follow a stream, as JSON Lines",
		Media: []string{"application/x-ndjson"},
	}, s.serveRead)

	gateway.Handle(g, gateway.Route{
		Pattern: "GET /v1/streams/{stream}/schema", Need: gateway.Device | gateway.Viewer, ID: "get-stream-schema",
		Summary: "Give the JSON Schema that a stream's records must meet, which may be empty",
	}, s.serveSchema)

	gateway.Handle(g, gateway.Route{
		Pattern: "POST /v1/streams/{stream}/replay-dead", Need: gateway.Operator, ID: "replay-dead", Summary: "Give a stream's dead letters another chance",
	}, s.serveReplay)
}

// AllowWhole is Allow for what bears on every record of a stream, whichever bot wrote it.
func AllowWhole(caller *gateway.Caller, stream string) error {
	if caller.Bots != "" || stream == fleet.EventsStream && (caller.Narrowed() || !caller.MaySendAll()) {
		return fleet.Denied("the role of %s is narrowed, and this bears on every record of the stream", caller.By).WithHint("ask an admin for more access")
	}
	return Allow(caller, stream)
}

func (s *Service) serveSchema(_ context.Context, caller *gateway.Caller, in *streamInput) (map[string]any, error) {
	schema := map[string]any{}
	if err := allowPublish(caller, in.Stream); err != nil {
		return nil, err
	}
	if j := s.journal(in.Stream); j != nil && j.spec().Schema != nil {
		schema = j.spec().Schema
	}
	return schema, nil
}

func (s *Service) serveReplay(ctx context.Context, caller *gateway.Caller, in *streamInput) (result fleet.Replayed, err error) {
	if err := AllowWhole(caller, in.Stream); err != nil {
		return result, err
	}
	j, err := s.find(caller, in.Stream)
	if err != nil {
		return result, err
	}
	result, err = s.replay(ctx, j)
	if result.Replayed > 0 {
		err = cmp.Or(err, s.Events.Record(fleet.Event{Type: fleet.EventStreamReplayed, By: caller.By, Detail: fmt.Sprintf("%s: %d dead letters", j.name, result.Replayed)}))
	}
	return result, err
}

func (s *Service) serveRead(w http.ResponseWriter, r *http.Request, in *readInput) error {
	ctx := r.Context()
	sc, err := s.newScan(ctx, gateway.CallerOf(ctx), in.Stream, Query{in.Bots, time.Time(in.Since), time.Time(in.Until), in.After, in.Dead})
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	peer := share.NewPeer(w)
	out, begun := bufio.NewWriterSize(peer.Response(gateway.ReadPatience), 64<<10), false
	ticker := time.NewTicker(eventstream.KeepAlive) // a quiet follower is sent an empty line
	defer ticker.Stop()
	for {
		more, err := s.restInTurn(ctx, sc, peer, func(record *fleet.Record) bool {
			_, err := out.Write(append(record.AppendJSON(out.AvailableBuffer()), '\n'))
			begun = true
			return err == nil
		})
		if err != nil && !begun {
			return err
		}
		if out.Flush() != nil || http.NewResponseController(w).Flush() != nil || err != nil {
			panic(http.ErrAbortHandler) // so that the caller does not take what it has for the whole
		}
		begun = true
		if !in.Follow {
			return nil
		}
		select {
		case <-more:
		case <-ticker.C:
			_ = out.WriteByte('\n')
		case <-ctx.Done():
			return nil
		}
	}
}

// restInTurn is scan.rest with one of the places for reading. A follower holds none while it waits for more.
func (s *Service) restInTurn(ctx context.Context, sc *scan, peer *share.Peer, yield func(*fleet.Record) bool) (more <-chan struct{}, err error) {
	leave, err := s.reading.Enter(ctx, gateway.CallerOf(ctx).By, peer)
	if err != nil {
		return nil, err
	}
	defer leave()
	return sc.rest(ctx, yield)
}
