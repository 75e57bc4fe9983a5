//go:build unix

package released

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestAReleasedBotRefusesEachCollectorThatItCouldNotShape(t *testing.T) {
	t.Parallel()
	s := newSite(t, TodayBinary(t))
	s.startRelay(TodayBinary(t))
	s.startBot(Binary(t), "run", "shop", "--token", s.run("enroll", "shop"), "--transport", "h2")
	collectors := map[string]string{
		"old": "where: 'a != 1', drop: b", "parse": "parse: {format: json}", "set": "set: {a: '1'}", "mask": "mask: card",
		"labels": "where: '_labels.a == nil'", "function": `where: 'regexFind(a, "b") == nil'`,
	}
	says := map[string]string{"parse": `"parse"`, "set": `"set"`, "mask": `"mask"`, "labels": "needs_labels", "function": "needs_functions"}
	text := "collectors:\n"
	for name, keys := range collectors {
		text += fmt.Sprintf("  %s: {bots: all, stream: host, metrics: {every: 1m}, %s}\n", name, keys)
	}
	admin := tf.AwaitAdmin(t, s.operator)
	_, err := admin.Apply(t.Context(), fleet.ApplyRequest{Text: text})
	tf.Check(t, err)
	var all []fleet.Collector
	tf.Await(t, "the bot to report on each collector", func() bool {
		all, _ = admin.Collectors(t.Context(), "shop")
		isUnsettled := func(c fleet.Collector) bool {
			return c.State != fleet.CollectorRunning && c.State != fleet.CollectorRefused
		}
		return len(all) == len(collectors) && !slices.ContainsFunc(all, isUnsettled)
	})
	for _, c := range all {
		isRefused := c.State == fleet.CollectorRefused && strings.Contains(c.Error, says[c.Name])
		if isRefused == (c.Name == "old") {
			t.Errorf("it reports %+v", c)
		}
	}
}
