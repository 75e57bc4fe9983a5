package fleetfile_test

import (
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestEveryKindOfEntryCountsTheBotsThatItChanges(t *testing.T) {
	t.Parallel()
	f := tf.Start(t, tf.Connectors(file.Kind()))
	for name, ring := range map[string]string{"a": "1", "b": "1", "c": "2", "d": "3"} {
		f.AddBot(tf.BotSpec{Name: name, Labels: fleet.Labels{"ring": ring}})
	}
	const text = `
connections: {dir: {url: 'file:///srv/one'}}
streams: {host: {retain: 7d}}
collectors: {health: {bots: all, stream: host, file: {path: /var/log/a.log}}}
entities: {'/host/:_bot': {from: host}}
models: {usual: {bots: d, from: host, baseline: {of: cpu}}}
rules: {hot: {bots: ring=1, from: host, when: "score('usual') > 4", do: restart}}
datasets: {in: {connection: dir, path: in.csv}, out: {stream: out}}
jobs: {j: {steps: {s: {bot: c, from: in, to: out}}}}`
	f.MustApply(text)
	for _, c := range []struct {
		old, new string
		bots     int
	}{
		{"a.log", "b.log", 4},
		{"> 4", "> 5", 2},
		{"bots: ring=1", "bots: ring=1|2", 1},
		{"rules: {hot", "#", 2},
		{"of: cpu", "of: memory", 3},
		{"bots: d,", "bots: 'a,d',", 0}, // a has the model already, for its rule
		{"retain: 7d", "retain: 7d, time: at", 2},
		{"retain: 7d", "retain: 8d", 0},
		{"bot: c", "bot: d", 2},
		{"steps: {s", "schedule: '0 2 * * *', steps: {s", 1},
		{"in.csv", "other.csv", 1},
		{"/srv/one", "/srv/two", 1},
		{"/host/", "/machine/", 0},
	} {
		applied, err := f.Apply(t.Context(), fleet.ApplyRequest{Text: strings.Replace(text, c.old, c.new, 1), DryRun: true})
		if err != nil || len(applied.Changes) == 0 || applied.Bots != c.bots {
			t.Errorf("with %q for %q: got %+v, %v; want %d bots", c.new, c.old, applied, err, c.bots)
		}
	}
}
