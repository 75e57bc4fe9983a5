package files

import (
	"context"
	"io"
	"log/slog"
	"strings"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

func (s *service) copyFrom(_ context.Context, stream transport.Stream, call *wire.Pipe, _ *slog.Logger) error {
	pipe := transfer.NewPipe(stream)
	asked, err := transfer.Expect[*wire.Copy](pipe)
	if err != nil {
		return err
	}
	pipe.Options = asked.Options
	source, err := policyNow(s.Policy).Readable(string(call.Params))
	if err != nil {
		host.Refuse(stream, err)
		return err
	}
	defer source.Close()
	return transfer.Send(pipe, source, asked.After, func(err error) { tell(stream, err) })
}

// tell is host.Refuse for a stream that another goroutine reads to its end.
func tell(stream transport.Stream, err error) {
	if wire.Write(stream, &wire.Problem{Problem: *fleet.AsProblem(err)}) != nil || stream.CloseWrite() != nil {
		_ = stream.Close()
	}
}

func (s *service) copyTo(_ context.Context, stream transport.Stream, call *wire.Pipe, log *slog.Logger) error {
	pipe := transfer.NewPipe(stream)
	asked, err := transfer.Expect[*wire.Copy](pipe)
	if err != nil {
		return err
	}
	pipe.Options = asked.Options
	if flags := asked.Options.Flags(); flags != "" {
		log.Info(call.Service+" has options", "options", fleet.Clip(flags, 500))
	}
	pipe.OnPlaced = func(placed *wire.Placed) {
		if placed.Type == wire.ItemRemoved && !asked.Options.DryRun {
			log.Info(call.Service+" removed", "name", fleet.Clip(strings.Join(placed.Names, "/"), 500))
		}
	}
	to := transfer.Destination[*policy.Place]{Find: policyNow(s.Policy).Writable, Path: string(call.Params), Name: asked.Name, Inside: asked.Inside}
	to.Reveal = func(place *policy.Place) (*policy.Place, error) {
		if !call.MayRead {
			return nil, fleet.Denied("the relay does not say that %s may use file.read", call.By).WithHint("ask an admin for more access, or to upgrade the relay")
		}
		return place.Readable()
	}
	if err := transfer.Receive(pipe, to, func(err error) { tell(stream, err) }); err != nil {
		_, _ = io.Copy(io.Discard, stream) // so that the reason arrives
		return err
	}
	host.Finish(stream)
	return nil
}
