// Package collect owns a bot's collectors: it runs the bot's slice of the fleet
// file into the spool, uploads the spool, and reports how both are getting on.
package collect

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/botkit/access"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/internal/spool"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/collecting"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/trial"
)

const (
	// lookEvery is how often the policy and the counts are looked at.
	lookEvery = 2 * time.Second
	// reportPause lets changes of state that come together share a report.
	reportPause = 50 * time.Millisecond
)

// Part returns the part of a bot that runs collectors of these kinds, and offers their actions.
func Part(kinds ...connector.Kind) host.Part { return Tapped(nil, kinds...) }

// Tap sees what is collected, and can write to the spool too.
type Tap interface {
	// Start is called before anything is collected. Each lane that open returns is uploaded, and may be used until stop has returned.
	Start(ctx context.Context, open func(spool.Name) (*spool.Lane, error)) (stop func())
	// See is shown each batch just before it is spooled, or gathered.
	// It may hold the batch back until ctx ends, and then returns an error.
	See(ctx context.Context, lane spool.Name, place Place, batch *pipe.Batch) error
}

// Tapped is Part with a tap.
func Tapped(tap Tap, kinds ...connector.Kind) host.Part {
	return func(h *host.Host) (func(context.Context), error) {
		p := &part{
			host: h, tap: tap, document: h.Document(config.Document), lanes: map[spool.Name]*lane{},
			news: make(chan struct{}, 1), uploads: make(chan struct{}, maxUploads),
		}
		p.spool = spool.New(h.Dir, func() int64 { return p.policy().SpoolMax() })
		p.spool.OnTrial = watchTrial(h.Dir)
		p.set = &collecting.Set{Kinds: kinds, Changed: p.changed, Log: h.Log, Passes: trial.OpenPasses(h.Dir, "collectors", h.Log)}
		p.set.Labels = h.Labels
		p.rewinds = &rewinds{document: h.Document(config.RewindDocument), made: config.Rewound{}}
		p.set.Rewinds, p.set.Rewound = p.rewinds.orders, p.rewinds.report
		p.set.Env = access.New(h.Policy, p.set.Connection)
		for _, action := range p.set.Kinds.Actions(p.set.Env) {
			h.Actions = append(h.Actions, offer(action))
		}
		return p.run, nil
	}
}

func offer(a connector.Action) executor.Action {
	return executor.Action{Action: a.Action, Admit: a.Admit, Run: func(ctx context.Context, call *executor.Call) (json.RawMessage, error) {
		output, err := a.Run(ctx, call.Args)
		if err != nil && fleet.AsProblem(err).Status == http.StatusForbidden {
			err = executor.Refuse("%v", err)
		}
		return output, err
	}}
}

type part struct {
	host     *host.Host
	tap      Tap
	document *host.Document
	rewinds  *rewinds
	spool    *spool.Spool
	set      *collecting.Set
	news     chan struct{}
	// uploads holds a token for each request under way.
	uploads   chan struct{}
	uploaders sync.WaitGroup
	// takesBundles is the last link whose relay has said that it does.
	takesBundles atomic.Pointer[host.Link]
	pace         reportPace

	mu    sync.Mutex
	lanes map[spool.Name]*lane
}

func (p *part) policy() *policy.Policy {
	current, _ := p.host.Policy.Current() // after a bad edit, the last good one
	return current
}

func (p *part) changed() {
	select {
	case p.news <- struct{}{}:
	default:
	}
}

func (p *part) run(ctx context.Context) {
	defer p.spool.Close()
	defer p.farewell(ctx)
	defer p.uploaders.Wait()
	if p.tap != nil {
		defer p.tap.Start(ctx, func(name spool.Name) (*spool.Lane, error) {
			l, err := p.lane(ctx, name)
			if err != nil {
				return nil, err
			}
			if !l.isUrgent.Swap(true) {
				l.flush()
			}
			return l.Lane, nil
		})()
	}
	defer p.closePending()
	defer p.set.Stop()
	p.set.Sink = func(collector, stream string) pipe.Sink {
		return &sink{tap: p.tap, gathers: p.gathers, open: func() (*lane, error) { return p.lane(ctx, spool.Name{Collector: collector, Stream: stream}) }}
	}
	apply := func(restart bool) {
		document, _ := p.document.Value()
		slice, refusal := config.DecodeSlice(document)
		p.set.Apply(slice, refusal, restart)
		p.storePending()
		p.flush() // a collector may be gone, or the line no longer metered
	}
	opened, allowed := p.openLanes(ctx), p.policy()
	apply(false)

	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	link, relinked := p.host.Link()
	for said := (config.Report{}); ; {
		said = p.report(said)
		select {
		case <-ctx.Done():
			return
		case <-p.document.Changed():
			current := p.policy()
			apply(current != allowed)
			allowed = current
		case <-p.rewinds.document.Changed():
			apply(false)
		case <-p.news:
			_ = await.Sleep(ctx, reportPause)
		case <-relinked:
			// A machine that is reverted with its memory always loses its link.
			if link != nil {
				for _, l := range p.allLanes() {
					l.Renumber()
				}
			}
			link, relinked = p.host.Link()
		case <-ticker.C:
			// What is open already was allowed by the old policy.
			if current := p.policy(); current != allowed {
				allowed = current
				apply(true)
			}
			opened = opened || p.openLanes(ctx)
		}
	}
}

// openLanes opens every lane on disk, since a collector that is gone may have left records.
func (p *part) openLanes(ctx context.Context) (all bool) {
	names, err := p.spool.Names()
	for _, name := range names {
		if _, cause := p.lane(ctx, name); cause != nil {
			err = cause
		}
	}
	warning := ""
	if err != nil {
		warning = err.Error()
	}
	p.host.Warn("spool open", warning)
	return err == nil
}
