package policy

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
)

// outline is which keys a bot.yaml has, by paths such as "allow.read", so that a hint never asks for one of them again.
type outline map[string]keyStyle

type keyStyle int

const (
	keyAbsent keyStyle = iota
	keyPresent
	// keyWithBraces has a value such as {exec: true}, under which no line can be added.
	keyWithBraces
)

// add notes the keys of a mapping, and those below them to a depth.
func (o outline) add(prefix string, n *yaml.Node, depth int) {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n.Kind != yaml.MappingNode || depth == 0 {
		return
	}
	for pair := range slices.Chunk(n.Content, 2) {
		path, value := prefix+pair[0].Value, pair[1]
		o[path] = keyPresent
		if value.Kind == yaml.MappingNode && value.Style&yaml.FlowStyle != 0 {
			o[path] = keyWithBraces
		}
		o.add(path+".", value, depth-1)
	}
}

// adding says how to add an entry under a key. name is the last part of its path.
func (o outline) adding(entry, path, name string) string {
	switch o[path] {
	case keyAbsent:
		return fmt.Sprintf("add `%s` under a new line `%s:`", entry, name)
	case keyWithBraces:
		return fmt.Sprintf("add `%s` inside the braces of `%s:`", entry, name)
	}
	return fmt.Sprintf("add `%s` under `%s:`", entry, name)
}

// allowing says how to put an item in one of the lists under allow.
func (o outline) allowing(key, item string) string {
	if o["allow."+key] == keyAbsent {
		return o.adding(fmt.Sprintf("%s: [%s]", key, item), "allow", "allow")
	}
	return fmt.Sprintf("add `%s` to the list `%s: [...]` that is already", item, key)
}

// listItem returns text as it must be written between [ and ].
func listItem(text string) string {
	if strings.ContainsAny(text, ",[]{}#:'\" ") {
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	}
	return text
}

func (o outline) allowingExec() string {
	if o["allow.exec"] == keyAbsent {
		return o.adding("exec: true", "allow", "allow")
	}
	return "change the value of `exec` to make it `exec: true`"
}

func (o outline) allowingPeer(name, action string) string {
	entry := fmt.Sprintf("%q: [%s]", name, action)
	switch {
	case o["allow.peers"] == keyAbsent:
		return o.adding("peers: {"+entry+"}", "allow", "allow")
	case o["allow.peers."+name] == keyAbsent:
		return o.adding(entry, "allow.peers", "peers")
	}
	return fmt.Sprintf("add `%s` to the list that %s already has under `peers:`", action, name)
}

// hint says how the owner can make an edit. While the file is invalid, nothing is known of the keys that it has.
func (p *Policy) hint(edit string) string {
	if p.fileIsInvalid.Load() {
		return fmt.Sprintf("%s is invalid, so its owner must mend it first; the bot's warning names the fault", p)
	}
	return fmt.Sprintf("its owner can %s in %s", edit, p)
}

// refuse names the edit that would allow what was refused.
func (p *Policy) refuse(what, edit string) *fleet.Problem {
	return fleet.Denied("this machine's policy does not allow %s", what).WithHint("%s", p.hint(edit))
}

// ConnectionHint says how the owner can add a connection of that name.
func (p *Policy) ConnectionHint(name string) string {
	return p.hint(p.outline.adding(fleet.PrintableLine(fleet.Clip(name, 80))+": {url: URL}", "connections", "connections"))
}
