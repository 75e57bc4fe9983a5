package metrics_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/botkit/deploy"
	hostmetrics "github.com/edgectl/edgectl/data/connector/metrics"
	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

const fleetFile = `
streams:
  orders: {schema: {type: object, required: [total]}}
collectors:
  health: {bots: all, stream: host, metrics: {every: 100ms}}
  payroll-probe: {bots: shop-1, stream: payroll, metrics: {every: 100ms}}
sinks:
  copy: {from: host, stream: orders}
  pass: {from: orders, stream: archive}
  payroll-copy: {from: payroll, stream: payroll-archive}
datasets:
  a: {stream: orders}
  b: {stream: payroll-archive}
jobs:
  payroll-job: {schedule: "0 2 1 1 *", steps: {move: {from: a, to: b}}}
deployments:
  till: {bots: all, files: {/nowhere/till.conf: {from: till.conf}}}
`

type world struct{ *tf.Fleet }

// get returns the status and the body of a route, for a new identity.
func (w world) get(grant fleet.Grant) func(path string) (int, string) {
	key, err := w.NewKey(w.T.Context(), grant)
	tf.Check(w.T, err)
	return func(path string) (int, string) {
		request, err := http.NewRequestWithContext(w.T.Context(), http.MethodGet, w.URL(path), nil)
		tf.Check(w.T, err)
		request.Header.Set("Authorization", "Bearer "+key.Key)
		response, err := w.HTTP().Do(request)
		tf.Check(w.T, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		tf.Check(w.T, err)
		return response.StatusCode, string(body)
	}
}

// startBusy starts a fleet that has one of each thing. Its bots' policy refuses the deployment, which halts the rollout.
func startBusy(t *testing.T) world {
	w, ctx, dir := world{tf.Start(t, tf.Connectors(hostmetrics.Kind()))}, t.Context(), t.TempDir()
	for _, name := range []string{"shop-1", "shop-2"} {
		w.AddBot(tf.BotSpec{Name: name, Parts: append(w.Collecting(), deploy.PartUnder(t.TempDir()))})
	}
	tf.Write(t, filepath.Join(dir, "till.conf"), "x")
	_, err := w.ApplyFile(ctx, tf.Write(t, filepath.Join(dir, "fleet.yaml"), fleetFile), fleet.ApplyRequest{})
	tf.Check(t, err)
	w.Must(tf.Ping("all"))
	_, err = w.Client.Publish(ctx, "orders", []byte(`{"total":1}`+"\n"+`{"total":2}`), "")
	tf.Check(t, err)
	_, err = w.FlushLake(ctx, "orders")
	tf.Check(t, err)
	_, err = w.StartJob(ctx, "payroll-job", false)
	tf.Check(t, err)
	return w
}

// awaitLines returns a route's answer once it has a line for each pattern.
func awaitLines(t *testing.T, get func(string) (int, string), path string, patterns ...string) (text string) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Log(text)
		}
	}()
	for _, pattern := range patterns {
		line := regexp.MustCompile("(?m)^edgectl_" + pattern + "$")
		tf.Await(t, pattern, func() bool {
			_, text = get(path)
			return line.MatchString(text)
		})
	}
	return text
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testnet.Need(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(input)
	if said, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", args, err, said)
	}
}

func readDoc(name string) string { return tf.Read(filepath.Join(tf.Root(), "docs", name)) }

func TestMetricsTellOfTheDataAndTheWork(t *testing.T) {
	t.Parallel()
	testnet.Slow(t)
	w := startBusy(t)
	get := w.get(fleet.Grant{Name: "prometheus", Role: fleet.RoleViewer})
	const some = `[1-9]\d*`
	ofFleet := awaitLines(t, get, "/metrics",
		`stream_received_records_total{stream="orders"} 2`, `lake_rows{stream="orders"} 2`, `lake_files{stream="orders"} 1`,
		`sink_sent_records_total{sink="pass"} 2`, `stream_dead_letters_total{stream="(orders|host)"} `+some,
		`collector_bots{collector="health",state="running",stream="host"} 2`, `spool_bytes{collector="health",stream="host"} \d+`,
		`job_last_run_failed{name="payroll-job"} 0`, `job_last_success_timestamp_seconds{name="payroll-job"} 1.*`,
		`rollouts{kind="deployment",state="halted"} 1`, `rollout_halted{kind="deployment",name="till",rollout=".+"} 1`,
		`deployment_bots{deployment="till",state="refused"} `+some, `action_duration_seconds_count{kind="read"} 2`,
		`ingest_duration_seconds_count{via="publish"} 1`, `ingest_duration_seconds_count{via="upload"} `+some)
	ofBots := awaitLines(t, get, "/metrics/bots",
		`bot_online{bot="shop-2"} 1`, `bot_collector_records_total{bot="shop-1",collector="payroll-probe",stream="payroll"} `+some)
	if strings.Contains(ofFleet, "shop-") {
		t.Error("/metrics names a bot")
	}

	t.Run("promtool finds nothing wrong", func(t *testing.T) {
		promtool(t, ofFleet, "check", "metrics")
		promtool(t, ofBots, "check", "metrics")
	})
	t.Run("each metric that a rule names is served", func(t *testing.T) {
		names := regexp.MustCompile(`\b(edgectl|process)_\w+`).FindAllString(readDoc("alerts.yaml"), -1)
		if len(names) == 0 {
			t.Fatal("there are no rules")
		}
		for _, name := range names {
			if !regexp.MustCompile("(?m)^"+name+"[{ ]").MatchString(ofFleet) && runtime.GOOS == "linux" {
				t.Errorf("%s is not served", name)
			}
		}
	})
	t.Run("each metric is in the manual", func(t *testing.T) {
		for _, match := range regexp.MustCompile(`# TYPE edgectl_(\w+)`).FindAllStringSubmatch(ofFleet+ofBots, -1) {
			if !strings.Contains(readDoc("monitoring.md"), "`"+match[1]+"`") {
				t.Errorf("monitoring.md lacks %s", match[1])
			}
		}
	})
	t.Run("a role hears of its own streams and bots alone", func(t *testing.T) {
		ofHost := w.get(fleet.Grant{Name: "host", Role: fleet.RoleViewer, Streams: []string{"host"}, Actions: []string{"ping"}})
		for _, path := range []string{"/metrics", "/metrics/bots"} {
			if _, text := ofHost(path); !strings.Contains(text, `stream="host"`) || regexp.MustCompile(`payroll|orders|archive|"pass"`).MatchString(text) {
				t.Errorf("%s gives\n%s", path, text)
			}
		}
		ofShop := w.get(fleet.Grant{Name: "shop", Role: fleet.RoleAdmin, Bots: "shop-2"})
		if _, text := ofShop("/metrics/bots"); !strings.Contains(text, "shop-2") || strings.Contains(text, "shop-1") {
			t.Errorf("the role of one bot gets\n%s", text)
		}
		if _, text := get("/metrics/bots?target=shop-1"); !strings.Contains(text, "shop-1") || strings.Contains(text, "shop-2") {
			t.Errorf("a target gives\n%s", text)
		}
	})
}

func TestEachAlertFiresWhenItShould(t *testing.T) {
	t.Parallel()
	cases := filepath.Join("testdata", "alerts_test.yaml")
	promtool(t, "", "check", "rules", filepath.Join(tf.Root(), "docs", "alerts.yaml"))
	promtool(t, "", "test", "rules", cases)
	for _, match := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readDoc("alerts.yaml"), -1) {
		if !strings.Contains(tf.Read(cases), "alertname: "+match[1]+"\n") {
			t.Errorf("%s has no test", match[1])
		}
	}
}

func TestOnlyAnAdminWhoIsNotNarrowedGetsProfiles(t *testing.T) {
	t.Parallel()
	w := world{tf.Start(t)}
	for _, kind := range fleet.ProfileKinds {
		var packed bytes.Buffer
		tf.Check(t, w.Profile(t.Context(), kind, 1, &packed))
		unpacked, err := gzip.NewReader(&packed)
		tf.Check(t, err)
		profile, err := io.ReadAll(unpacked)
		tf.Check(t, err)
		if len(profile) == 0 || len(os.Args) > 1 && bytes.Contains(profile, []byte(os.Args[1])) {
			t.Errorf("the profile of %s is empty, or has the command line", kind)
		}
	}
	if err := w.Profile(t.Context(), "cmdline", 1, io.Discard); err == nil {
		t.Error("the command line is a profile")
	}
	narrowed := w.get(fleet.Grant{Name: "narrowed", Role: fleet.RoleAdmin, Actions: []string{"*"}})
	if status, _ := narrowed("/v1/profiles/heap"); status != http.StatusForbidden {
		t.Errorf("a narrowed admin got %d", status)
	}
}
