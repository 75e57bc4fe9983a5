package consoles

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/resumable"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// dialTime is how long the address has to accept a connection.
const dialTime = 10 * time.Second

// dial is the opener of forwarded connections.
func (s *service) dial(ctx context.Context, one *session, params *wire.Session) (run func(), err error) {
	address, err := s.policyNow().ForwardAddress(params.Address)
	if err != nil {
		return nil, err
	}
	conn, err := (&net.Dialer{Timeout: dialTime}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fleet.Problemf(http.StatusBadGateway, "%s could not connect to %s: %v", s.Name, address, err)
	}
	log := one.log.With("to", address)
	log.Info("forwarded connection started")
	one.allowed = func(current *policy.Policy) error {
		_, err := current.ForwardAddress(address)
		return err
	}
	tcp := conn.(*net.TCPConn)
	one.hangUp = func(reason string) {
		one.end.Close(fleet.Problemf(http.StatusGone, "the connection was ended: %s", reason))
		_ = tcp.SetLinger(0)
		_ = tcp.Close()
	}
	return func() {
		started := time.Now()
		if err := one.end.Join(tcp); err != nil {
			log = log.With("reason", fleet.Clip(err.Error(), fleet.MaxError))
		}
		log.Info("forwarded connection ended", "took", time.Since(started))
	}, nil
}

// permit tells an operator that a forward is allowed, before any connection is made, and again when it no longer is.
func (s *service) permit(ctx context.Context, stream transport.Stream, asked *wire.Pipe) {
	var params wire.Session
	_ = wire.Unmarshal(asked.Params, &params) // no policy allows the address that this leaves
	address, err := s.policyNow().ForwardAddress(params.Address)
	if err != nil {
		s.Log.Warn("forward refused", "by", asked.By, "reason", err)
		host.Refuse(stream, err)
		return
	}
	log := s.Log.With("by", asked.By, "to", address)
	log.Info("forward started")
	defer log.Info("forward ended")

	ctx, left := context.WithCancel(ctx)
	defer left()
	go func() {
		_, _ = io.Copy(io.Discard, stream)
		left()
	}()
	for waited := time.Duration(0); ctx.Err() == nil; waited += reviewEvery {
		if _, err := s.policyNow().ForwardAddress(address); err != nil {
			refusal := fleet.Denied("the forward to %s was ended: %s", address, withdrawn)
			if wire.Write(stream, &wire.Problem{Problem: *refusal}) == nil && stream.CloseWrite() == nil {
				<-ctx.Done()
			}
			return
		}
		if waited%resumable.Pulse == 0 && wire.Write(stream, &wire.Ping{}) != nil {
			return
		}
		_ = await.Sleep(ctx, reviewEvery)
	}
}
