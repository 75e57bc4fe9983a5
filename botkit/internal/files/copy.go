package files

import (
	"context"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

func (s *service) copyFrom(_ context.Context, stream transport.Stream, path string) error {
	pipe := transfer.NewPipe(stream)
	asked, err := transfer.Expect[*wire.Copy](pipe)
	if err != nil {
		return err
	}
	source, err := policyNow(s.Policy).Readable(path)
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

func (s *service) copyTo(_ context.Context, stream transport.Stream, path string) error {
	pipe := transfer.NewPipe(stream)
	asked, err := transfer.Expect[*wire.Copy](pipe)
	if err != nil {
		return err
	}
	to := transfer.Destination[*policy.Place]{Find: policyNow(s.Policy).Writable, Path: path, Name: asked.Name, Inside: asked.Inside, SenderSetsMode: true}
	if err := transfer.Receive(pipe, to); err != nil {
		host.Refuse(stream, err)
		return err
	}
	host.Finish(stream)
	return nil
}
