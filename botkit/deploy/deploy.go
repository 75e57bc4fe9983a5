// Package deploy owns a bot's side of deployments: it puts a set of files in place whole,
// activates and checks it, goes back if that fails, and keeps the files as they should be.
//
// Each deployment has one worker, which alone changes its state. A change passes through
// the phases in state.go, and each is on disk before it begins, so a start needs no relay.
package deploy

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/deployment"
)

// Folder is where in a bot's folder each deployment has one of its own.
const Folder = "deployments"

// Part is a host.Part. It does nothing on a bot that has PartUnder before it.
func Part(h *host.Host) (func(context.Context), error) { return PartUnder("")(h) }

// PartUnder is Part for bots that share a machine, as in a test. A deployment's
// /opt/till is then root/opt/till, and that is the path which the policy must allow.
func PartUnder(root string) host.Part {
	return func(h *host.Host) (func(context.Context), error) {
		if h.Services[deployment.DiffService] != nil {
			return nil, nil
		}
		return newPart(h, root).run, nil
	}
}

type part struct {
	host     *host.Host
	document *host.Document
	root     string
	// download fetches files from the relay.
	download downloader
	// reached is told of each point between two changes to the disk, so that a test can die there.
	reached func(point string)

	// busy has a place taken by each worker that is between its first change to a file and the end of `activate`.
	busy *semaphore.Weighted
	// changing is held while files are planned and changed, since deployments can share folders.
	changing sync.Mutex

	mu sync.Mutex
	// orders is nil until the relay's word is known.
	orders  map[string]*order
	ordered await.Signal
	workers map[string]*worker
	reports deployment.Reports
}

// order is a deployment.Order as it came.
type order struct {
	deployment.Order
	id string
	// refusal is why it cannot be used.
	refusal error
}

// allPlaces is more than the workers that a bot can have.
const allPlaces = 1 << 20

func newPart(h *host.Host, root string) *part {
	p := &part{
		host: h, document: h.Document(deployment.Document), root: root, reached: func(string) {},
		busy: semaphore.NewWeighted(allPlaces), workers: map[string]*worker{}, reports: deployment.Reports{},
	}
	p.download = p.downloadFromRelay
	h.Services[deployment.DiffService] = p.serveDiff
	h.Quiescers = append(h.Quiescers, p.quiesce)
	return p
}

func (p *part) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	p.readOrders()
	// Files that a crash left half swapped are settled before any deployment makes a plan.
	stored := p.loadWorkers()
	for _, w := range stored {
		w.recoverFiles()
	}
	for _, w := range stored {
		running.Go(func() { w.run(ctx) })
	}
	for {
		for _, w := range p.addWorkers() {
			running.Go(func() { w.run(ctx) })
		}
		select {
		case <-ctx.Done():
			return
		case <-p.document.Changed():
			p.readOrders()
		}
	}
}

// readOrders takes the orders from the document. One that cannot be read changes nothing.
func (p *part) readOrders() {
	if !p.document.Known() {
		return
	}
	data, _ := p.document.Value()
	var slice deployment.Slice
	if data != nil && json.Unmarshal(data, &slice) != nil || len(slice.Deployments) > deployment.MaxPerBot {
		p.host.Warn("deployments", "its list of deployments cannot be read or is too long, so it keeps those that it has")
		return
	}
	p.host.Warn("deployments", "")
	orders := map[string]*order{}
	for name, encoded := range slice.Deployments {
		if fleet.CheckDeploymentName(name) != nil {
			continue // it would be the name of a folder
		}
		given := &order{id: deployment.ID(encoded)}
		decoded, err := deployment.DecodeOrder(encoded)
		if err == nil {
			given.Order = *decoded
		}
		given.refusal = err
		orders[name] = given
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.orders = orders
	p.ordered.Raise()
}

func (p *part) loadWorkers() (stored []*worker) {
	entries, _ := os.ReadDir(filepath.Join(p.host.Dir, Folder)) // there may be none
	for _, entry := range entries {
		if entry.IsDir() && fleet.CheckDeploymentName(entry.Name()) == nil {
			w := p.newWorker(entry.Name())
			w.load()
			stored = append(stored, w)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range stored {
		p.workers[w.name] = w
	}
	return stored
}

// addWorkers returns a new worker for each order that has none.
func (p *part) addWorkers() (added []*worker) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name := range p.orders {
		if p.workers[name] == nil {
			p.workers[name] = p.newWorker(name)
			added = append(added, p.workers[name])
		}
	}
	return added
}

// orderFor returns the order to follow, which is nil if the bot is to keep what it has, and a channel that
// is closed when there may be another. isRemoved is true if the relay has said that the bot has no such deployment.
func (p *part) orderFor(name string) (given *order, isRemoved bool, changed <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	given, isNamed := p.orders[name]
	if isNamed && given.Keep {
		given = nil
	}
	return given, p.orders != nil && !isNamed, p.ordered.Next()
}

// retire lets a worker end, unless its deployment has come back meanwhile.
func (p *part) retire(name string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.orders[name] != nil {
		return false
	}
	delete(p.workers, name)
	return true
}

// report tells the relay of one deployment. A report with no state says that there is nothing to tell.
func (p *part) report(name string, r deployment.Report) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reports[name] = r
	if r.State == "" {
		delete(p.reports, name)
	}
	status, _ := json.Marshal(p.reports) // it is plain data
	p.document.Report(status)
}

// quiesce keeps an upgrade of the bot from falling between a swap and its `activate`.
func (p *part) quiesce(ctx context.Context) (resume func(), err error) {
	if err := p.busy.Acquire(ctx, allPlaces); err != nil {
		return func() {}, err
	}
	return sync.OnceFunc(func() { p.busy.Release(allPlaces) }), nil
}

// policy is the last good one. The bot warns of a bad edit elsewhere.
func (p *part) policy() *policy.Policy {
	current, _ := p.host.Policy.Current()
	return current
}

// hold returns why the machine's owner allows no change now, if they do not.
func (p *part) hold() string {
	_, reason := p.policy().UpgradeWait(time.Now())
	return reason
}

// localPath returns where a deployment's path is on this machine.
func (p *part) localPath(path string) string {
	return filepath.Join(p.root, filepath.FromSlash(path))
}

// rival returns a file of wanted that another deployment has too, and the name of that deployment.
func (p *part) rival(name string, wanted *set) (path, other string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for other, w := range p.workers {
		if other == name {
			continue
		}
		for _, theirs := range []*set{w.committed.Load(), w.onTrial.Load()} {
			if path := wanted.sharedFile(theirs); path != "" {
				return path, other
			}
		}
	}
	return "", ""
}
