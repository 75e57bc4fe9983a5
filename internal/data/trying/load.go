package trying

import (
	"fmt"
	"os"
	"slices"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/stream"
)

// standInSecret takes the place of a variable that only the relay has. It is long enough for a hash_key.
const standInSecret = "a stand-in for a variable of the relay"

// anyBot is the _bot of records that are tried for no bot in particular.
const anyBot = "sample"

// Load returns a collector of a fleet file, as it would run on a bot, which may be nil. Of the file it reads only the
// collector and its stream. Variables come from this process's environment, and have a stand-in if they are not set there.
func Load(fileName, text, name string, kinds connector.Kinds, bot *fleet.Bot) (*Collector, error) {
	c := &Collector{}
	vars := func(variable string) (string, error) {
		if value, set := os.LookupEnv(variable); set {
			return value, nil
		}
		c.warn("%s is not set here, so hashes differ from those that the bots would make", variable)
		return standInSecret, nil
	}
	file, err := config.ParseCollector(fileName, text, name, kinds, vars)
	if err != nil {
		return nil, err
	}
	// With no target it is in the relay's slice, which has its variables filled in as any bot's would.
	entry := file.Collectors[name]
	file.Collectors[name] = config.Entry[config.Collector]{Spec: entry.Spec}
	if c.spec, err = file.Plan(1, vars).Slice(nil).Collector(name); err != nil {
		return nil, err
	}
	streams, err := file.StreamSpecs()
	if err != nil {
		return nil, err
	}
	c.kind, _ = kinds.Find(c.spec.Kind) // the file could name no other
	c.stream = streams[c.spec.Stream]
	c.runOn(bot, name, entry.Bots)
	if bot == nil && entry.Bots != "" && c.spec.NeedsLabels {
		c.warn("_labels is empty; add --bot NAME to use a bot's labels")
	}
	if c.stream.Zone == stream.WritersZone {
		c.warn("the stream has zone: bot, and this machine's zone stands in for the bot's")
	}
	return c, nil
}

// runOn gives the collector a machine's name and labels. target is the one that it is declared for.
func (c *Collector) runOn(bot *fleet.Bot, name, target string) {
	if bot == nil {
		c.writer = anyBot
		if target == "" {
			c.writer = "relay:" + name
		}
		return
	}
	c.writer, c.labels = bot.Name, bot.Labels
	if grant, err := fleet.ParseGrant(target); target == "" || err != nil || !grant.Match(bot) {
		c.warn("the collector %s would not run on %s", name, bot.Name)
	}
}

func (c *Collector) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(c.warnings, warning) {
		c.warnings = append(c.warnings, warning)
	}
}
