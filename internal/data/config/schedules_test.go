package config_test

import (
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
)

func TestABadScheduleOrFactIsRefusedWithItsLine(t *testing.T) {
	schedule := func(text string) string { return "schedules:\n  s: {" + text + "}" }
	daily := func(text string) string { return schedule("bots: all, do: close, cron: '@daily', " + text) }
	fact := func(name, text string) string { return "facts:\n  " + name + ": {" + text + "}" }
	for text, want := range map[string]string{
		schedule("bots: all, do: close"):                            "does not say when",
		schedule("bots: all, cron: '@daily'"):                       "has no action",
		schedule("do: close, cron: '@daily'"):                       "has no bots",
		schedule("bots: facts.os=linux, do: close, cron: '@daily'"): "a bot can choose its own",
		schedule("bots: all, do: close, cron: '0 0 30 2 *'"):        "never comes",
		schedule("bots: all, do: close, cron: '0 30 2 * * *'"):      "exactly 5 fields",
		schedule("bots: all, do: close, cron: '*/90 * * * *'"):      "not be due every 90 minutes",
		schedule("bots: all, do: close, cron: '0 */36 * * *'"):      "not be due every 36 hours",
		schedule("bots: all, do: close, cron: '@every 1500ms'"):     "whole seconds",
		schedule("bots: all, do: close, cron: '@every 10 minutes'"): "@every takes a duration",
		schedule("bots: all, do: close, cron: '@reboot'"):           "the words are @hourly",
		schedule("bots: all, do: close, cron: '0 24 * * *'"):        `its hour is "24", and must be from 0 to 23`,
		schedule("bots: all, do: close, cron: '0 9 * * Monday'"):    `its weekday is "Monday"`,
		schedule("bots: all, do: close, cron: */5 * * * *"):         "starts with * or @",
		"schedules:\n  cron: @daily":                                "starts with * or @",
		daily("timezone: Berlin"):                                   "no time zone",
		daily("splay: 8d"):                                          "splay must be from",
		daily("splay: 20"):                                          "duration",
		daily("catch_up: 0s"):                                       "catch_up must be from",
		daily("spaly: 20m"):                                         "splay",
		daily("args: {mode: 0644}"):                                 "number or text",
		fact("os", "bots: all, do: v"):                              "built-in fact",
		fact("version", "bots: all, do: v"):                         "built-in fact",
		fact("App", "bots: all, do: v"):                             "cannot be the name of a fact",
		fact("app_", "bots: all, do: v"):                            "cannot be the name of a fact",
		fact("app", "bots: all, do: v, every: 10ms"):                "every must be from",
	} {
		_, err := config.Parse("fleet.yaml", text, nil, nil)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "fleet.yaml:2") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestABotGetsOnlyItsOwnSchedulesAndFacts(t *testing.T) {
	file, err := config.Parse("fleet.yaml", `
schedules: {close: {bots: role=till, cron: "30 2 * * *", do: close-day, args: {copies: 2, argv: [a, b]}}}
facts: {app: {bots: role=web, do: app-version}}`, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	for role, want := range map[string]string{
		"till":  `{"schedules":{"close":{"cron":"30 2 * * *","do":"close-day","args":{"argv":["a","b"],"copies":2}}}}`,
		"web":   `{"facts":{"app":{"do":"app-version"}}}`,
		"depot": "",
	} {
		if got := file.Plan(1, nil).ScheduleSlice(&fleet.Bot{Name: "b", Labels: fleet.Labels{"role": role}}); string(got) != want {
			t.Errorf("a %s gets %s", role, got)
		}
	}
}
