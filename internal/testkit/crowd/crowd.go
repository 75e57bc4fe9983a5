// Package crowd simulates thousands of bots in one process, for tests and benchmarks. To the
// relay each is a real bot, with its own key, connection and link. But it has no folder, and
// its actions, upgrades and deployments do no work.
package crowd

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"sync"
	"sync/atomic"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// Version is what the bots run until they are upgraded.
	Version = "1.0.0"
	// Change is an action that is not read-only, and so durable. Like ping, it echoes its data.
	Change = "change"
)

// Config describes a crowd.
type Config struct {
	// Token must be good for Size bots, which are named Prefix and a number.
	Token, Prefix string
	Size          int
	// Transport, if set, is the only one that they use.
	Transport transport.Kind
	// Dials is how many of them may be connecting at once. Real bots each have a processor. Here, with no
	// limit, they would time out on each other's cryptography and not on the relay.
	Dials int
	// Whole, if set, is called each time that the last of them has linked.
	Whole func(Tally)
}

// Tally counts what has happened to a crowd since it started.
type Tally struct {
	// Links were made, Lesser of them on a transport other than the first that is allowed.
	Links, Lesser int64
	// Busy counts the dials that the relay put off, and Failed those that failed otherwise.
	Busy, Failed int64
}

// Crowd is a number of simulated bots.
type Crowd struct {
	Config
	token   *identity.Token
	socket  *transport.Socket
	report  wire.Report
	dialing chan struct{}

	linked, links, lesser, busy, failed, heartbeats atomic.Int64
}

// New prepares a crowd, which Run must follow.
func New(config Config) (c *Crowd, err error) {
	c = &Crowd{Config: config, dialing: make(chan struct{}, config.Dials)}
	if c.token, err = identity.ParseToken(config.Token); err != nil {
		return nil, err
	}
	if c.report, err = realReport(); err != nil {
		return nil, err
	}
	c.socket, err = transport.NewSocket("udp4")
	return c, err
}

// realReport is what a real bot with no policy would say on this machine, with Change among its actions.
func realReport() (report wire.Report, err error) {
	dir, err := os.MkdirTemp("", "crowd")
	if err != nil {
		return report, err
	}
	defer os.RemoveAll(dir)
	change := botkit.Action{
		Action: fleet.Action{Name: Change, Params: []fleet.Param{{Name: "data", Type: fleet.TypeJSON}}},
		Run:    func(context.Context, *botkit.Call) (json.RawMessage, error) { return nil, nil },
	}
	realBot := botkit.Bot{Dir: dir, Actions: []botkit.Action{change}}
	report = wire.Report{Version: Version, Facts: botkit.Facts(context.Background()), Documents: documents()}
	report.Actions, err = realBot.Catalog()
	return report, err
}

// Run enrols the bots, and keeps them linked until ctx ends or one of them is refused.
func (c *Crowd) Run(ctx context.Context) error {
	defer c.socket.Close()
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var bots sync.WaitGroup
	for n := range c.Size {
		bots.Go(func() {
			b := &bot{crowd: c, name: fmt.Sprint(c.Prefix, n), session: rand.Text(), report: c.report}
			b.report.Facts = maps.Clone(c.report.Facts)
			b.report.Facts["hostname"], b.report.Facts["addresses"] = b.name, fmt.Sprintf("10.%d.%d.%d,2001:db8::%x", byte(n>>16), byte(n>>8), byte(n), n)
			stop(b.keep(running))
		})
	}
	bots.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(running)
}

// Linked returns how many of the bots hold a link.
func (c *Crowd) Linked() int { return int(c.linked.Load()) }

// Heartbeats returns how many the relay has answered.
func (c *Crowd) Heartbeats() int { return int(c.heartbeats.Load()) }

func (c *Crowd) welcomed(kind transport.Kind) {
	c.links.Add(1)
	if c.Transport == "" && kind != transport.H3 {
		c.lesser.Add(1)
	}
	if c.linked.Add(1) == int64(c.Size) && c.Whole != nil {
		c.Whole(Tally{c.links.Load(), c.lesser.Load(), c.busy.Load(), c.failed.Load()})
	}
}

// post sends question as JSON, and reads the answer.
func post[T any](ctx context.Context, conn *transport.Conn, path string, question any) (answer T, err error) {
	body, _ := json.Marshal(question) // it is plain data
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, transport.Origin+path, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	response, err := conn.RoundTrip(request)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return answer, err
	} else if response.StatusCode != http.StatusOK {
		return answer, identity.ProblemIn(response.StatusCode, body)
	}
	return answer, json.Unmarshal(body, &answer)
}
