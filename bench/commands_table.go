package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func subjects() []subject {
	return []subject{
		{"records", 600_000, recordSteps},
		{"days", 3650, daySteps},
		{"lines", 40_000, lineSteps},
		{"entities", 50_000, entitySteps},
		{"streams", 500, streamSteps},
		{"runs", 20_000, pastRunSteps},
		{"identities", 2000, identitySteps},
		{"entries", 1000, entrySteps},
		{"revisions", 200, revisionSteps},
		{"files", 5000, fileSteps},
		{"consoles", 200, consoleSteps},
	}
}

// order is a record of a shop, from one of a thousand customers.
func order(n int, at time.Time) string {
	return fmt.Sprintf(`{"at":%d,"id":%d,"email":"customer%d@example.com","sku":"SKU-%d","total":%d.25,"paid":%t,"note":"Left at the door of number %d"}`,
		at.Unix(), n, n%1000, n*7919%1000003, n%997, n%3 > 0, n%211)
}

func recentOrder(n int) string { return order(n, time.Unix(1767225600+int64(n), 0)) }

func recordSteps(w *workload) []step {
	const file = `streams: {orders: {time: at}}
datasets: {orders: {stream: orders}, copy: {stream: copy}}
jobs: {copy: {steps: {copy: {from: orders, to: copy, where: "total > 900"}}}}
`
	return []step{
		w.applies(file),
		w.writes("orders.json", "", recentOrder),
		w.writes("orders.csv", "id,email,total\n", func(n int) string { return fmt.Sprintf("%d,customer%d@example.com,%d.25", n, n%1000, n%997) }),
		{line: "streams publish orders -f orders.json", want: "{n} records"},
		{line: "lake flush orders -o json", want: `"rows": {n},`},
		{line: "streams read orders", want: `"sku"`, count: w.size},
		{line: "streams read orders --limit 10", want: `"sku"`, count: 10},
		{line: "lake", want: "orders"},
		{line: "lake schema orders", want: "email"},
		{line: "lake check", want: " 0 faults"},
		{line: `lake query "SELECT count(*) FROM orders"`, want: "{n}"},
		{line: "relay backup fleet.backup", want: "fleet.backup"},
		{line: "relay restore fleet.backup --data restored --context restored", want: "resume"},
		{line: "jobs run copy", want: "ok"},
		{line: `streams erase orders --where email=="customer7@example.com" --dry-run`, want: fmt.Sprintf("erase %d of the {n}", w.size/1000)},
		{line: `streams erase orders --where email=="customer7@example.com" --yes`, want: fmt.Sprintf("Erased %d of the {n}", w.size/1000)},
		{line: "streams erase orders --where id==8 --yes", want: "Erased 1 of"},
		w.applies("streams: {}"),
		{line: "streams delete orders --yes", want: "Deleted"},
		{line: "streams publish sheet -f orders.csv --type total=number", want: "{n} records"},
		{line: "lake flush sheet -o json", want: `"rows": {n},`},
		{line: "tail b0 {dir}/orders.json -n all --no-follow", want: `"sku"`, count: w.size},
		{line: "tail b0 {dir}/orders.json --no-follow", want: `"sku"`, count: 10},
		{line: "send b0 file.read path={dir}/orders.json", want: `"sku"`, count: w.size},
	}
}

// daySteps has 30 records of each day, in no order.
func daySteps(w *workload) []step {
	const perDay = 30
	places := rand.New(rand.NewPCG(1, 2)).Perm(w.size * perDay)
	history := func(n int) string {
		var lines []string
		for _, place := range places[n*perDay:][:perDay] {
			lines = append(lines, order(place, time.Date(2010, 1, 1+place/perDay, 12, 0, 0, 0, time.UTC)))
		}
		return strings.Join(lines, "\n")
	}
	return []step{
		w.applies("streams: {history: {time: at}}"),
		w.writes("history.json", "", history),
		{line: "streams publish history -f history.json", want: fmt.Sprint(len(places), " records")},
		{line: "lake flush history -o json", want: `"files": {n},`},
		{line: "lake -o json", want: `"files": {n},`},
		{line: "lake check", want: " 0 faults"},
		{line: "search history", want: `"sku"`, count: len(places)},
		{line: "search history --where id==8", want: `"sku"`, count: 1},
		{line: "search history --limit 10", want: `"sku"`, count: 10},
		{line: `lake query "SELECT count(*) FROM history"`, want: fmt.Sprint(len(places))},
		{line: "streams erase history --where id==8 --yes", want: "Erased 1 of"},
		w.applies("streams: {}"),
		{line: "streams delete history --yes", want: "Deleted"},
	}
}

// lineSteps has a collector's lines, which first all become dead letters.
func lineSteps(w *workload) []step {
	const collector = "collectors: {log: {bots: all, stream: orders, file: {path: '{dir}/orders.json', format: json, start: beginning}}}\n"
	return []step{
		w.writes("orders.json", "", recentOrder),
		w.applies(collector + "streams: {orders: {schema: {required: [customer]}}}"),
		w.awaits("streams -o json", `"dead": {n}`),
		{line: "streams read orders --dead", want: "SKU-", count: w.size},
		{line: "streams erase orders --where id==8 --yes", want: "1 dead letter"},
		w.applies(collector),
		{line: "streams replay-dead orders", want: fmt.Sprint(w.size - 1)},
		{line: "streams read orders", want: `"sku"`, count: w.size - 1},
		{line: "collectors rewind log --yes", want: "log"},
		w.saves("try.yaml", "collectors: {log: {bots: all, stream: log, file: {path: /log, format: json}, mask: [email]}}"),
		{line: "collectors try log -f try.yaml < orders.json", want: `"sku"`, count: w.size},
	}
}

func entitySteps(w *workload) []step {
	position := func(n int) string {
		return fmt.Sprintf(`{"id":"v%07d","agency":"agency-%02d","active":true,"speed":%d}`, n, n%10, n%120)
	}
	return []step{
		w.applies(vehicleEntities),
		w.writes("positions.json", "", position),
		{line: "streams publish access -f positions.json", want: "{n} records"},
		w.awaits("entities kinds -o json", `"entities": {n},`),
		{line: "entities kinds", want: "/vehicle/:id"},
		{line: "entities /vehicle/", want: "/vehicle/v0000099"},
		{line: "entities /vehicle/ --limit {n}", want: "/vehicle/v", count: w.size},
		{line: "entities --search v0000777", want: "/vehicle/v0000777"},
		{line: "entities --group /agency/agency-07", want: "/vehicle/v0000007"},
		{line: "entities get /agency/agency-07", want: "mean_speed"},
		{line: `streams erase access --where id=="v0000777" --yes`, want: "1 removed"},
	}
}

func streamSteps(w *workload) []step {
	return []step{
		w.repeats(16, func(n int) error {
			_, err := w.Publish(w.bench.ctx, fmt.Sprint("shop", n), []byte(recentOrder(n)), "")
			return err
		}),
		{line: "streams", want: "shop", count: w.size},
		{line: "lake flush", want: "shop0"},
		{line: "lake -o json", want: `"rows": 1,`, count: w.size},
		{line: "lake check", want: " 0 faults"},
		{line: "lake sql", want: "VIEW", count: w.size},
		{line: "relay backup fleet.backup", want: "fleet.backup"},
		{line: "relay restore fleet.backup --data restored --context restored", want: "resume"},
		{line: "streams delete shop0 --yes", want: "Deleted"},
	}
}

func pastRunSteps(w *workload) []step {
	return []step{
		w.repeats(64, func(int) error {
			_, err := w.Start(w.bench.ctx, client.Request{Target: "b0", Action: "ping"})
			return err
		}),
		{line: "runs", want: "ping", count: 50},
		{line: "runs --limit {n}", want: "ping", count: w.size},
		{line: "runs --bots b0 --limit {n} -o json", want: `"ping"`, count: w.size},
		{line: "runs --by schedule:none -o json", want: "[]"},
		{line: "audit", want: "ping"},
		{line: "audit --limit {n}", want: "ping"},
		{line: "audit --by bot:b0 -o json", want: "["},
		{line: "relay backup fleet.backup", want: "fleet.backup"},
		{line: "relay restore fleet.backup --data restored --context restored", want: "resume"},
	}
}

func identitySteps(w *workload) []step {
	return []step{
		w.repeats(16, func(n int) error {
			if _, err := w.token(fleet.TokenRequest{Name: fmt.Sprint("till", n)}); err != nil {
				return err
			}
			_, err := w.NewKey(w.bench.ctx, fleet.Grant{Name: fmt.Sprint("reader", n), Role: fleet.RoleViewer})
			return err
		}),
		{line: "tokens", want: "till", count: w.size},
		{line: "enroll another -o json", want: `"token"`},
		{line: "access", want: "reader", count: w.size},
		{line: "access key another --role viewer -o json", want: `"key"`},
		{line: "access rotate reader1 -o json", want: `"key"`},
		{line: "access revoke reader0 -o json", want: `"revoked"`},
		{line: "audit --limit 100000", want: "till0"},
		{line: "events --limit 100000", want: "b0"},
	}
}

// entrySteps has a fleet file with size collectors, and a fifth as many schedules, jobs and sinks.
func entrySteps(w *workload) []step {
	fleetFile := func(name, level string) step {
		sections := make([]string, 5)
		for n := range w.size {
			sections[0] += fmt.Sprintf("  log%d: {bots: all, stream: app%d, file: {path: '{dir}/%[1]d.log', format: json}, where: level != '%[3]s'}\n", n, n/50, level)
		}
		for n := range w.size / 5 {
			sections[1] += fmt.Sprintf("  check%d: {bots: all, cron: '%d 3 1 1 *', do: ping}\n", n, n%60)
			sections[2] += fmt.Sprintf("  set%d: {stream: app%d}\n", n, n/10)
			sections[3] += fmt.Sprintf("  job%d: {steps: {copy: {from: set%[1]d, to: out}}}\n", n)
			sections[4] += fmt.Sprintf("  sink%d: {from: app%d, stream: out}\n", n, n/10)
		}
		text := fmt.Sprintf("collectors:\n%sschedules:\n%sdatasets:\n  out: {stream: out}\n%sjobs:\n%ssinks:\n%s", sections[0], sections[1], sections[2], sections[3], sections[4])
		return w.saves(name, text)
	}
	return []step{
		fleetFile("first.yaml", "debug"),
		fleetFile("second.yaml", "trace"),
		{line: "apply -f first.yaml --dry-run", want: "+ collector", count: w.size},
		{line: "apply -f first.yaml --yes", want: "revision 1"},
		{line: "apply -f second.yaml --dry-run", want: "~ collector", count: w.size},
		{line: "apply -f second.yaml --yes", want: "revision 2"},
		{line: "config", want: "trace", count: w.size},
		{line: "collectors", want: "log0"},
		{line: "schedules", want: "check", count: w.size / 5},
		{line: "jobs", want: "job0"},
		{line: "sinks", want: "sink0"},
		{line: "config rollback --yes", want: "revision 3"},
	}
}

func revisionSteps(w *workload) []step {
	return []step{
		w.repeats(1, func(n int) error {
			if _, err := w.PutKnowledge(w.bench.ctx, fmt.Sprint("limits", n), strings.NewReader(`{"bpm":120}`), "all"); err != nil {
				return err
			}
			file := fmt.Sprintf("{streams: {in: {retain: %dd}}, datasets: {in: {stream: in}, out: {stream: out}}, jobs: {copy: {steps: {copy: {from: in, to: out}}}}}", n+1)
			return w.applies(file).do()
		}),
		{line: "config history", want: "admin"},
		{line: "config rollback --yes", want: fmt.Sprint("revision ", w.size+1)},
		{line: "knowledge", want: "limits", count: w.size},
		{line: "knowledge get limits0", want: "120"},
		{line: "knowledge remove limits0 --yes", want: "limits0"},
	}
}

func fileSteps(w *workload) []step {
	tree := filepath.Join(w.dir, "tree")
	return []step{
		{do: func() error { return os.Mkdir(tree, 0o700) }},
		w.repeats(1, func(n int) error {
			return os.WriteFile(filepath.Join(tree, fmt.Sprint(n, ".log")), fmt.Appendln(nil, "line", n), 0o600)
		}),
		w.saves("fleet.yaml", "deployments: {app: {bots: all, files: {'{dir}/deployed': {from: tree}}}}"),
		{line: "send b0 file.list path={dir}/tree", want: `.log"`, count: w.size},
		{line: "cp b0:{dir}/tree fetched", want: "{n} files"},
		{line: "cp tree b0:{dir}/sent --dry-run", want: "{n} files"},
		{line: "apply -f fleet.yaml --dry-run", want: "{n} new"},
		{line: "apply -f fleet.yaml --yes", want: "1 applied"},
		{line: "deployments show app", want: "current"},
		{line: "deployments diff app b0", want: "b0"},
	}
}

func consoleSteps(w *workload) []step {
	return []step{
		w.repeats(1, func(int) error {
			_, err := w.StartConsole(w.bench.ctx, "b0", fleet.ConsoleRequest{Argv: []string{"true"}})
			return err
		}),
		{line: "consoles --limit {n}", want: "true", count: w.size},
		{line: "console b0 -- seq {n}000", want: "\n", count: w.size * 1000},
	}
}
