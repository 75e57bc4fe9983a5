package crowd

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/rule"
	"github.com/edgectl/edgectl/internal/data/schedule"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/managed"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// link is one stream to the relay. Apart from its reader it has only a timer, so that it costs the load little.
type link struct {
	*bot
	conn   *transport.Conn
	writer *wire.Writer
	ctx    context.Context
	tasks  sync.WaitGroup
	opened time.Time

	// heard is when, after opened, the last pong came.
	heard, latency atomic.Int64
}

// serve runs the link to its end. If the link gave way to a better connection, it returns that.
func (l *link) serve(ctx context.Context) (next *transport.Conn, err error) {
	ctx, end := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = l.conn.Close() })
	defer l.tasks.Wait()
	defer end()
	stream, err := l.conn.Open(ctx, wire.LinkPath)
	if err != nil {
		return nil, err
	}
	l.ctx, l.writer, l.opened = ctx, wire.NewWriter(stream), time.Now()
	defer l.writer.Close()
	l.mu.Lock()
	l.writer.Send(&wire.Hello{Protocol: wire.Version, Lineage: []string{l.session}, JournalSeq: l.journalSeq, Clock: time.Now(), Report: l.report})
	l.mu.Unlock()
	l.beatAfter(0, end)

	welcomed := false
	for reader := wire.NewReader(stream, wire.ToBot, wire.MaxFrame); ; {
		frame, err := reader.Next()
		if err != nil {
			return nil, err
		}
		switch f := frame.(type) {
		case *wire.Problem:
			return nil, &f.Problem
		case *wire.Welcome:
			if welcomed { // the relays' addresses have changed
				continue
			}
			welcomed = true
			kind := l.conn.Kind()
			l.profile.Last = kind
			l.holdDocuments()
			l.crowd.welcomed(kind)
			defer l.crowd.linked.Add(-1)
			if kind != transport.H3 && l.crowd.Transport == "" {
				var better *transport.Conn
				defer func() { end(); l.tasks.Wait(); next = better }()
				l.tasks.Go(func() {
					better = l.better(ctx, kind)
					if better != nil {
						end()
					}
				})
			}
		default:
			l.handle(frame)
		}
	}
}

// beatAfter arranges the heartbeat that follows the one at age: at one second, at two, and then at every wire.Heartbeat.
func (l *link) beatAfter(age time.Duration, end func()) {
	if age < 2*time.Second {
		age += time.Second
	} else {
		age = (age + wire.Heartbeat).Truncate(wire.Heartbeat)
	}
	time.AfterFunc(time.Until(l.opened.Add(age)), func() {
		if l.ctx.Err() != nil || age-time.Duration(l.heard.Load()) > wire.Silence {
			end()
			return
		}
		load := wire.Load{Known: true, CPU: rand.N(100), Memory: rand.N(100)}
		l.writer.Send(&wire.Ping{Nonce: uint64(time.Since(l.opened)), Latency: time.Duration(l.latency.Load()), Clock: time.Now(), Load: load})
		l.beatAfter(age, end)
	})
}

// documents are those that a real bot under a shell takes.
func documents() []string {
	return []string{
		config.Document, rule.Document, rule.KnowledgeDocument, release.PluginsDocument, release.UpgradeDocument,
		deployment.Document, schedule.Document, managed.Document,
	}
}

func (l *link) holdDocuments() {
	for _, name := range documents() {
		l.hold(name, "")
	}
}

func (l *link) hold(name, revision string) {
	holding := &wire.Holding{Name: name, Revision: revision}
	if name == release.UpgradeDocument {
		holding.Status, _ = json.Marshal(release.Readiness{Shell: true}) // it is plain data
	}
	l.writer.Send(holding)
}

func (l *link) handle(frame wire.Frame) {
	switch f := frame.(type) {
	case *wire.Pong:
		now := int64(time.Since(l.opened))
		l.heard.Store(now)
		l.latency.Store(now - int64(f.Nonce))
		l.crowd.heartbeats.Add(1)
	case *wire.Ping:
		l.writer.Send(&wire.Pong{Nonce: f.Nonce})
	case *wire.Action:
		l.writer.Send(l.run(f))
	case *wire.Ask:
		if result := l.kept[f.ID]; result != nil {
			l.writer.Send(result)
		} else {
			l.writer.Send(&wire.Result{ID: f.ID, Result: fleet.Result{Status: fleet.Offline}})
		}
	case *wire.Synced:
		for _, result := range l.kept {
			l.writer.Send(result)
		}
	case *wire.Ack:
		delete(l.kept, f.ID)
	case *wire.Document:
		if f.Name == deployment.Document {
			l.deploy(f)
			return
		}
		l.hold(f.Name, f.Revision)
		if f.Name == release.UpgradeDocument && len(f.Data) > 0 {
			l.tasks.Go(l.upgrade)
		}
	}
}

// run answers any action as ping does. The result of one that is not read-only is kept until the relay has it.
func (l *link) run(action *wire.Action) *wire.Result {
	if result := l.kept[action.ID]; result != nil {
		return result
	}
	data := action.Args.Get("data")
	if data == nil {
		data = json.RawMessage("null")
	}
	result := &wire.Result{ID: action.ID, Result: fleet.Result{Status: fleet.OK, Output: fmt.Appendf(nil, `{"data":%s}`, data)}}
	if !action.ReadOnly {
		l.journalSeq++
		if l.kept == nil {
			l.kept = map[fleet.RunID]*wire.Result{}
		}
		result.Kept = true
		result.JournalSeq = l.journalSeq
		l.kept[action.ID] = result
	}
	return result
}

// deploy reports each order as carried out, with no file written.
func (l *link) deploy(document *wire.Document) {
	var slice deployment.Slice
	_ = json.Unmarshal(document.Data, &slice) // an empty document has no orders
	reports := deployment.Reports{}
	for name, encoded := range slice.Deployments {
		if order, err := deployment.DecodeOrder(encoded); err == nil && !order.Keep {
			reports[name] = deployment.Report{Order: deployment.ID(encoded), Revision: order.Revision, Running: order.Revision, State: deployment.Current}
		}
	}
	status, _ := json.Marshal(reports) // it is plain data
	l.writer.Send(&wire.Holding{Name: document.Name, Revision: document.Revision, Status: status})
}

// upgrade makes a shell's reports, on the link's connection, with no download or restart between them.
func (l *link) upgrade() {
	report := release.Report{Format: release.Format}
	for _, report.State = range []fleet.UpgradeState{"", fleet.UpgradeDownloading, fleet.UpgradeInstalling, fleet.UpgradeProbation, fleet.UpgradeDone} {
		desired, err := post[release.Desired](l.ctx, l.conn, release.SyncPath, report)
		if err != nil || desired.Order == nil {
			return // the next link is sent the document again
		}
		report.Rollout = desired.Order.Rollout
		if report.State != fleet.UpgradeInstalling {
			continue
		}
		var manifest release.Manifest
		_ = json.Unmarshal([]byte(desired.Order.Release.Text), &manifest) // the relay has read it
		l.mu.Lock()
		l.report.Version = manifest.Version
		l.writer.Send(new(l.report))
		l.mu.Unlock()
	}
}
