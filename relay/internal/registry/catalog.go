package registry

import (
	"crypto/sha256"
	"encoding/json"
	"path"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// Catalog is what a bot offers, and to which other bots. Bots that offer the same share one.
type Catalog struct {
	Actions []fleet.Action
	byName  map[string]*fleet.Action
	peers   []peerRule
	source  map[string][]string
}

type peerRule struct {
	callers fleet.Target
	actions []string
}

// Action returns the named action, or nil.
func (c *Catalog) Action(name string) *fleet.Action { return c.byName[name] }

// AdmitsPeer reports whether the bot's owner lets caller ask for the action. The bot checks again.
func (c *Catalog) AdmitsPeer(caller *fleet.Bot, action string) bool {
	return slices.ContainsFunc(c.peers, func(rule peerRule) bool {
		return rule.callers.Match(caller) && slices.ContainsFunc(rule.actions, func(pattern string) bool {
			ok, _ := path.Match(pattern, action)
			return ok
		})
	})
}

// maxCatalogs bounds the catalogs that are remembered for sharing.
const maxCatalogs = 1024

type catalogs struct {
	mu    sync.Mutex
	known map[[sha256.Size]byte]*Catalog
	last  atomic.Pointer[Catalog]
}

// intern returns the report's catalog, and points the report at the shared copy.
func (cs *catalogs) intern(report *wire.Report) *Catalog {
	c := cs.last.Load()
	// Most bots offer the same, and comparing costs much less than hashing.
	if c == nil || !reflect.DeepEqual(report.Actions, c.Actions) || !reflect.DeepEqual(report.Peers, c.source) {
		c = cs.find(report)
		if len(c.Actions) > 0 {
			cs.last.Store(c)
		}
	}
	report.Actions, report.Peers = c.Actions, c.source
	return c
}

func (cs *catalogs) find(report *wire.Report) *Catalog {
	text, _ := json.Marshal(wire.Report{Actions: report.Actions, Peers: report.Peers}) // it is plain data
	sum := sha256.Sum256(text)
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.known[sum]
	if c == nil {
		if cs.known == nil || len(cs.known) >= maxCatalogs {
			cs.known = map[[sha256.Size]byte]*Catalog{}
		}
		c = newCatalog(report)
		cs.known[sum] = c
	}
	return c
}

func newCatalog(report *wire.Report) *Catalog {
	c := &Catalog{Actions: append([]fleet.Action{}, report.Actions...), byName: map[string]*fleet.Action{}, source: report.Peers}
	for i := range c.Actions {
		c.byName[c.Actions[i].Name] = &c.Actions[i]
	}
	for text, actions := range report.Peers {
		if callers, err := fleet.ParseGrant(text); err == nil {
			c.peers = append(c.peers, peerRule{callers, actions})
		}
	}
	return c
}
