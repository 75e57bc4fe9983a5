//go:build unix

package released

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// releasedTransports are spelled out, so that one that today's code drops is still tried.
var releasedTransports = []string{"h3", "h2", "sse", "poll"}

// uses are what an operator does with a bot "shop" that is online. They run in this order, on one site.
var uses = []struct {
	name string
	try  func(*site)
}{
	{"exec", useExec}, {"cancel", useCancel}, {"peers", usePeers}, {"tail", useTail}, {"cp", useCopy}, {"plugins", usePlugins},
	{"collect", useCollectors}, {"rules", useRules}, {"jobs", useJobs}, {"publish", usePublish}, {"work", useWorkers},
	{"entities", useEntities}, {"events", useEvents},
}

const mixedPolicy = `
allow: {exec: true, read: ["WORK"], write: ["WORK"], peers: {shop: [ping]}}
commands:
  note: {run: [sh, -c, 'echo "$1" >> "WORK/fired"', sh, "{word}"], args: {word: "[a-z]+"}}
`

const mixedFleetFile = `
connections:
  work: {url: "file://WORK", write: true}
streams:
  app: {time: at, schema: {type: object, required: [n]}}
collectors:
  app: {bots: role=shop, stream: app, file: {path: "WORK/app.log", format: json}, where: "level != 'debug' && n > 0", drop: [secret]}
entities:
  /till/:id: {from: sales, key: till, state: {sales: "(state.sales ?? 0) + 1"}}
models:
  usual: {external: true}
rules:
  too-hot:
    bots: role=shop
    from: app
    key: room
    when: "heat > knowledge('limits').heat && score('usual') > 4"
    do: note
    args: {word: "{room}"}
    emit: alerts
datasets:
  stock: {connection: work, path: stock.csv, types: {n: integer}}
  stocked: {stream: stocked}
jobs:
  count: {steps: {read: {bot: shop, from: stock, to: stocked, where: "n > 1"}}}
`

func TestTheReleasedBotAndCLIWorkWithTodaysRelay(t *testing.T) {
	t.Parallel()
	testMixed(t, TodayBinary, Binary)
}

func TestTodaysBotWorksWithTheReleasedRelay(t *testing.T) {
	t.Parallel()
	testMixed(t, Binary, TodayBinary)
}

// testMixed tries each use on each transport, which the bot and the released CLI both take.
func testMixed(t *testing.T, relay, bot func(testing.TB) string) {
	released := Binary(t)
	for _, transport := range releasedTransports {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			admin := newSite(t, released)
			admin.startRelay(relay(t))
			s := admin.as("ann")
			s.run("login", "--transport", transport, "--token", admin.run("access", "invite", "ann", "--role", "admin"))
			s.appendTo("app.log", `{"n":0}`)
			s.setPolicy("shop", mixedPolicy)
			s.startBot(bot(t), "run", "shop", "--transport", transport, "--token", s.run("enroll", "shop", "--label", "role=shop"))
			s.is("the bot's transport", s.field("transport", "bots", "role=shop"), transport)
			s.apply(mixedFleetFile)
			for _, use := range uses {
				if !t.Run(use.name, func(t *testing.T) { use.try(s.in(t)) }) {
					return
				}
			}
		})
	}
}

// noise returns bytes that are not text, and that take many frames.
func noise() string {
	data := make([]byte, 300<<10)
	rand.Read(data)
	return string(data)
}

func useExec(s *site) {
	const data = `{"big":9007199254740993}`
	s.is("the echo of a ping", asJSON(show[fleet.Run](s, "send", "shop", "ping", "data="+data).Results[0].Output), `{"data":`+data+`}`)
	s.is("standard input", s.pipe("hello", s.script("shop", "tr a-z A-Z", "--stdin")...), "HELLO")

	printed := s.fails(exitFailed, s.script("shop", `echo "$EDGECTL_BY"; echo sorry >&2; exit 7`, "-o", "json")...)
	result := decode[fleet.Run](s.t, printed)[0].Results[0]
	s.is("a failure", fmt.Sprintf("%s %s %q %q", result.Status, asJSON(result.ExitCode), result.Stdout, result.Stderr), `failed 7 "ann\n" "sorry\n"`)

	sent := noise()
	tf.Write(s.t, s.work("noise"), sent)
	streamed, err := s.try("", s.script("shop", "cat noise")...)
	tf.Check(s.t, err)
	if streamed != sent {
		s.t.Errorf("the %d bytes of live output are not the %d that the command printed", len(streamed), len(sent))
	}

	refused := s.fails(exitFailed, "send", "shop", "file.read", "path="+s.path("relay", "ca.pem"), "-o", "json")
	s.is("a read that the policy forbids", string(decode[fleet.Run](s.t, refused)[0].Results[0].Status), "refused")
}

func useCancel(s *site) {
	id := s.run(s.script("shop", "echo begun >> slow; sleep 600", "--detach")...)
	s.awaitNoted("slow", "begun")
	s.run("runs", "cancel", id)
	s.is("the cancelled run", s.field("counts.cancelled", "runs", "show", id), "1")

	late := s.fails(exitFailed, s.script("shop", "sleep 600", "--timeout", "100ms", "-o", "json")...)
	s.is("the run that overran", string(decode[fleet.Run](s.t, late)[0].Results[0].Status), "timeout")
}

func usePeers(s *site) {
	s.is("a bot's own call", s.field("counts.ok", "bot", "call", "--dir", s.botDir("shop"), "shop", "ping"), "1")
}

func useTail(s *site) {
	s.appendTo("tailed.log", "keep-1", "drop", "keep-2")
	tail := s.spawn(s.cli, "tail", "shop", s.work("tailed.log"), "--grep", "keep", "--no-prefix")
	s.awaitPrinted(tail, "keep-2\n")
	s.appendTo("tailed.log", "drop", "keep-3")
	s.awaitPrinted(tail, "keep-3\n")
	if printed := tail.Printed(); !strings.HasSuffix(printed, "keep-1\nkeep-2\nkeep-3\n") {
		s.t.Errorf("tail printed %q", printed)
	}
}

func useCopy(s *site) {
	sent := noise()
	tf.Write(s.t, s.path("out", "inner", "file"), sent)
	s.run("cp", s.path("out"), "shop:"+s.work("copied"))
	s.run("cp", "shop:"+s.work("copied"), s.path("back"))
	for _, copied := range []string{s.work("copied/inner/file"), s.path("back", "inner", "file")} {
		if tf.Read(copied) != sent {
			s.t.Errorf("%s is not the file that was copied", copied)
		}
	}
}

func usePlugins(s *site) {
	s.pushPlugin("shop", "hello")
	s.is("the pushed plugin", s.run("send", "shop", "greet"), "hello")
}

func useCollectors(s *site) {
	s.appendTo("app.log", `{"n":1,"at":"2026-03-01T10:00:00Z","secret":"x"}`, `{"n":9,"level":"debug"}`, `{"level":"info"}`,
		`{"n": broken}`, `{"n":9007199254740993,"at":"2026-03-02T10:00:00Z","level":"info"}`)
	s.awaitRecords("app", "n", "1 9007199254740993")
	s.is("the first record", s.run("streams", "read", "app", "--limit", "1"),
		`{"_bot":"shop","_time":"2026-03-01T10:00:00.000000Z","_seq":1,"n":1,"at":"2026-03-01T10:00:00Z"}`)
	s.awaitField("collector", "app", "streams", "read", "app", "--dead")
	s.awaitField("dropped", "3", "collectors")
}

func useRules(s *site) {
	const model = `{"format": 1, "kind": "baseline", "of": "heat", "by": "room", "cells": {"attic": [20, 1], "sauna": [80, 5]}}`
	s.pipe(`{"heat":30}`, "knowledge", "put", "limits", "-f", "-")
	s.pipe(model, "knowledge", "put", "usual", "-f", "-")
	s.awaitField("state", "running", "knowledge", "rules")
	s.appendTo("app.log", `{"n":2,"room":"attic","heat":29}`, `{"n":3,"room":"sauna","heat":81}`, `{"n":4,"room":"attic","heat":40}`)
	s.awaitRecords("alerts", "n", "4")
	s.awaitRecords("rule_outcomes", "status", "ok")
	s.awaitNoted("fired", "attic")
}

func useJobs(s *site) {
	s.appendTo("stock.csv", "n,item", "1,nut", "2,bolt", "3,screw")
	s.run("jobs", "run", "count")
	s.awaitRecords("stocked", "item", "bolt screw")
}

func usePublish(s *site) {
	s.pipe(`{"n":1,"text":"a timeout"}`, "streams", "publish", "notes")
	s.is("the lake's rows", s.field("rows", "lake", "flush", "notes"), "1")
	s.pipe("n,text\n2,fine\n3,another Timeout\n", "streams", "publish", "notes", "--format", "csv", "--type", "n=integer")
	s.is("a search for text", s.field("n", "search", "notes", "timeout"), "1 3")
	s.is("a search with a condition", s.field("n", "search", "notes", "--where", "n < 3"), "1 2")

	follower := s.spawn(s.cli, "streams", "read", "notes", "--follow", "--after", "2")
	s.awaitPrinted(follower, `"n":3`)
	s.pipe(numbered(4, 4), "streams", "publish", "notes")
	s.awaitPrinted(follower, `"n":4`)
}

func useWorkers(s *site) {
	s.spawn(s.cli, "streams", "work", "prices", "--group", "quotes", "--", "sh", "-c", `echo "quote $EDGECTL_SEQ"`)
	s.awaitField("workers", "1", "streams", "groups")
	s.is("the reply", s.pipe(`{"sku":"A-17"}`, "streams", "request", "prices"), "quote 1")
}

func useEntities(s *site) {
	s.pipe(`{"till":"a"}`, "streams", "publish", "sales")
	watch := s.spawn(s.cli, "entities", "watch", "/till/", "-o", "json")
	s.awaitPrinted(watch, `"sales":1`)
	s.pipe(`{"till":"a"}`, "streams", "publish", "sales")
	s.awaitPrinted(watch, `"sales":2`)
}

func useEvents(s *site) {
	follower := s.spawn(s.cli, "events", "--follow", "--since", "1h", "-o", "json")
	s.awaitPrinted(follower, `"bot.enrolled"`)
	s.run("bots", "revoke", "shop")
	s.awaitPrinted(follower, `"bot.revoked"`)
	s.awaitRefused("shop")
}
