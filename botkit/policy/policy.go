// Package policy owns bot.yaml, in which a machine's owner says what the fleet
// may do there. Nothing that comes over the link can change it, unless the owner has written
// `managed`, and then only what the release key has signed.
package policy

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// The owner's files in the bot's folder.
const (
	File    = "bot.yaml"
	EnvFile = "bot.env"
)

// Policy is one reading of bot.yaml. What it allows never changes, and printing it shows no secret.
type Policy struct {
	dir         string
	managed     string
	exec        bool
	read, write []yamlfile.Value
	peers       []peer
	window      *window
	hold        bool
	commands    []*Command
	console     []yamlfile.Value
	forward     []forward
	network     Network

	connect, listen []string
	spool           int64
	connections     map[string]Connection

	// heldBecause is set if upgrades are held for want of the owner's word on them.
	heldBecause string
	outline     outline
	// fileIsInvalid is true while this policy stands in for a bot.yaml that cannot be used.
	fileIsInvalid atomic.Bool
}

type peer struct {
	target  fleet.Target
	actions []string
}

func (p *Policy) String() string { return filepath.Join(p.dir, File) }

// AdmitExec refuses unless any command line at all may run.
func (p *Policy) AdmitExec() error {
	if p.exec {
		return nil
	}
	return p.refuse("exec", p.outline.allowingExec())
}

// AdmitPeer refuses unless the bot caller may ask this one for the action.
func (p *Policy) AdmitPeer(caller *fleet.Bot, action string) error {
	for _, peer := range p.peers {
		if slices.Contains(peer.actions, action) && peer.target.Match(caller) {
			return nil
		}
	}
	name, action := fleet.PrintableLine(fleet.Clip(caller.Name, 80)), fleet.PrintableLine(fleet.Clip(action, 80))
	return p.refuse(fmt.Sprintf("the bot %s to ask for %s", name, action), p.outline.allowingPeer(name, action))
}

// Peers returns, for each target as the owner wrote it, the actions that its bots may ask for.
func (p *Policy) Peers() map[string][]string {
	peers := make(map[string][]string, len(p.peers))
	for _, peer := range p.peers {
		peers[peer.target.String()] = slices.Clone(peer.actions)
	}
	return peers
}

// Commands returns the owner's commands, in the order written.
func (p *Policy) Commands() []*Command { return slices.Clone(p.commands) }
