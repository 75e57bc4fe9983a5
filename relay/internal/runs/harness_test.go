package runs

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
)

func TestMain(m *testing.M) { ht.Main(m) }

// tick is the least time that a test lets pass.
const tick = time.Millisecond

// rig is the service behind a real hub and gateway. The test sends as ada, and plays the bots.
type rig struct {
	*ht.Relay
	t       *testing.T
	service *Service
	limits  Limits
	log     *memoryStore
	audit   *memoryAudit
	session *ht.Stream
	calls   map[uint64]*sent
}

// sent is one call, with what its session has told it.
type sent struct {
	*wire.Send
	session  *ht.Stream
	accepted *wire.Accepted
	problem  *wire.Problem
	started  []int
	results  []*wire.Ended
}

// scenario runs a subtest on fake time.
func scenario(t *testing.T, name string, script func(*rig)) {
	t.Run(name, func(t *testing.T) { onFakeTime(t, script) })
}

// onFakeTime runs a script, and then checks what must hold wherever that has left off.
func onFakeTime(t *testing.T, script func(*rig)) {
	ht.Run(t, func(t *testing.T, relay *ht.Relay) {
		r := &rig{Relay: relay, t: t, log: newMemoryStore(), audit: &memoryAudit{}, calls: map[uint64]*sent{}}
		r.open()
		t.Cleanup(r.crash)
		script(r)
		ht.Pass(commit.LazyDelay)
		r.checkEachStartAndResultWasTold()
		r.checkReplayGivesTheSameState()
		r.checkACheckpointChangesNothing()
	})
}

func (r *rig) config() Config {
	return Config{Registry: r.Registry, Hub: r.Hub, Events: r.audit, Limits: r.limits}
}

func (r *rig) open() {
	r.log.resume(nil)
	service, err := open(r.t.Context(), r.config(), r.log)
	ht.Check(r.t, err)
	r.service = service
	service.Mount(r.Gateway)
	r.session = r.Open("ada", wire.SessionPath, wire.ToCaller)
}

// crash stops the relay, and loses all that is not yet on disk.
func (r *rig) crash() {
	r.log.resume(errPowerCut)
	r.service.Stop()
	r.Stop()
	r.service.Close()
}

func (r *rig) start() {
	r.Start()
	r.open()
}

func (r *rig) restart() {
	ht.Pass(0)
	r.crash()
	r.start()
}

// restore does to a relay that has crashed what ends a restore or a repair, and starts it. It returns the runs that were pending.
func (r *rig) restore() []string {
	r.t.Helper()
	r.log.resume(nil)
	pending, err := newService(r.config(), r.log).recover(r.t.Context())
	ht.Check(r.t, err)
	r.start()
	return pending
}

func (r *rig) checkEachStartAndResultWasTold() {
	r.t.Helper()
	r.collect()
	for _, call := range r.calls {
		if call.accepted == nil || call.Detach || call.session != r.session {
			continue
		}
		told := make([]int, len(call.accepted.Bots))
		for _, ended := range call.results {
			told[ended.Index]++
		}
		run := r.get(call)
		for i, count := range told {
			want := 1
			if run != nil && !run.Results[i].Status.Ended() {
				want = 0
			}
			ht.Equal(r.t, "results told of bot "+call.accepted.Bots[i], count, want)
			if run != nil && !run.Results[i].Status.Ended() {
				toldRunning := call.accepted.Statuses[i] == fleet.Running || slices.Contains(call.started, i)
				ht.Equal(r.t, "told that it runs on "+call.accepted.Bots[i], toldRunning, run.Results[i].Status == fleet.Running)
			}
		}
	}
}

func (r *rig) checkReplayGivesTheSameState() {
	r.t.Helper()
	before := r.state()
	audited := r.audit.String()
	r.restart()
	ht.Equal(r.t, "the state after a restart", r.state(), before)
	ht.Equal(r.t, "the audit log after a restart", r.audit.String(), audited)
}

func (r *rig) checkACheckpointChangesNothing() {
	r.t.Helper()
	before := r.state()
	r.checkpoint()
	ht.Equal(r.t, "the state after a checkpoint", r.state(), before)
	r.checkReplayGivesTheSameState()
}

// checkpoint makes one in the writer's place, while that is idle.
func (r *rig) checkpoint() {
	r.t.Helper()
	ht.Pass(0)
	ht.Check(r.t, r.service.checkpoint(r.t.Context()))
}

// state returns every run in the history as JSON, and checks that the service counts what is pending as they show.
func (r *rig) state() string {
	r.t.Helper()
	ht.Pass(0)
	var listed []fleet.Run
	ht.Check(r.t, json.Unmarshal(r.Request("ada", http.MethodGet, "/v1/runs", "").Body.Bytes(), &listed))
	var state strings.Builder
	unfinished := 0
	for _, run := range listed {
		unfinished += run.Counts[fleet.Queued] + run.Counts[fleet.Running]
		// The dispatch of a read-only run is not logged, so only its end is the same after a restart.
		if !run.ReadOnly || run.Ended() {
			state.Write(r.Request("ada", http.MethodGet, "/v1/runs/"+run.ID.String(), "").Body.Bytes())
		}
	}
	pending, _ := r.service.Stats()
	ht.Equal(r.t, "pending results", pending, unfinished)
	return state.String()
}

// send sends "change" unless the frame names another action. A moment passes first, so that runs have an order.
func (r *rig) send(target string, frame wire.Send) *sent {
	ht.Pass(tick)
	frame.Call = uint64(len(r.calls) + 1)
	frame.Target = target
	frame.Starts = true
	frame.Action = cmp.Or(frame.Action, "change")
	frame.ID = cmp.Or(frame.ID, fleet.NewRunID())
	call := &sent{Send: &frame, session: r.session}
	r.calls[frame.Call] = call
	r.session.Send(&frame)
	r.collect()
	return call
}

// The sends that most tests make.
func change(options fleet.SendOptions) wire.Send { return wire.Send{SendOptions: options} }
func look(options fleet.SendOptions) wire.Send {
	return wire.Send{Action: "look", SendOptions: options}
}
func queued(d time.Duration) wire.Send { return change(fleet.SendOptions{Queue: d}) }

// plain is a send with no options.
var plain = fleet.SendOptions{}

// collect gives each call what the session has said of it.
func (r *rig) collect() {
	for _, frame := range ht.Take[wire.Frame](r.session) {
		switch f := frame.(type) {
		case *wire.Accepted:
			r.calls[f.Call].accepted = f
			r.calls[f.Call].ID = f.ID
		case *wire.Problem:
			r.calls[f.Call].problem = f
		case *wire.Started:
			r.calls[f.Call].started = append(r.calls[f.Call].started, f.Index)
		case *wire.Ended:
			r.calls[f.Call].results = append(r.calls[f.Call].results, f)
		}
	}
}

// get returns the run as the API shows it, or nil if it is not there.
func (r *rig) get(call *sent) *fleet.Run {
	r.t.Helper()
	r.collect()
	response := r.Request("ada", http.MethodGet, "/v1/runs/"+call.ID.String(), "")
	if response.Code == http.StatusNotFound {
		return nil
	}
	var run fleet.Run
	ht.Check(r.t, json.Unmarshal(response.Body.Bytes(), &run))
	return &run
}

// want checks the status on each of the run's bots. A run that is not there is "absent".
func (r *rig) want(call *sent, statuses string) {
	r.t.Helper()
	got := []string{"absent"}
	if run := r.get(call); run != nil {
		got = nil
		for _, result := range run.Results {
			got = append(got, string(result.Status))
		}
	}
	ht.Equal(r.t, "statuses", strings.Join(got, " "), statuses)
}

// wantAfter checks that the statuses become these when exactly d has passed.
func (r *rig) wantAfter(d time.Duration, call *sent, before, after string) {
	r.t.Helper()
	ht.Pass(d - tick)
	r.want(call, before)
	ht.Pass(tick)
	r.want(call, after)
}

func (r *rig) wantProblem(call *sent, status int) {
	r.t.Helper()
	r.collect()
	if call.problem == nil {
		r.t.Fatalf("the send had no problem, want %d", status)
	}
	ht.Equal(r.t, "the status of: "+call.problem.Detail, call.problem.Status, status)
}

func (r *rig) cancelAs(caller string, call *sent) (status int) {
	return r.Request(caller, http.MethodPost, "/v1/runs/"+call.ID.String()+"/cancel", "").Code
}

func (r *rig) cancel(call *sent) {
	r.t.Helper()
	ht.Equal(r.t, "the status of the cancel", r.cancelAs("ada", call), http.StatusOK)
}

// bot is a link on which the test answers.
type bot struct {
	*ht.Bot
	t *testing.T
}

// link links a bot with the store that it has always had.
func (r *rig) link(name string) *bot { return r.linkWith(name, ht.Hello(0, "first")) }

// linkNewStore links a bot whose store was lost.
func (r *rig) linkNewStore(name string) *bot { return r.linkWith(name, ht.Hello(0, "other")) }

func (r *rig) linkWith(name string, hello *wire.Hello) *bot {
	return &bot{r.Link(name, hello), r.t}
}

// answer sends the result of a journalled run.
func (b *bot) answer(call *sent, status fleet.Status) {
	b.Send(&wire.Result{ID: call.ID, Kept: true, Result: fleet.Result{Status: status, Stdout: "it is " + string(status)}})
}

// deny says that the run never arrived.
func (b *bot) deny(call *sent) {
	b.Send(&wire.Result{ID: call.ID, Result: fleet.Result{Status: fleet.Offline}})
}

// got checks what the bot has been sent about runs since the last check, and returns the actions.
func (b *bot) got(want string) (actions []*wire.Action) {
	b.t.Helper()
	var words []string
	for _, frame := range ht.Take[wire.Frame](b.Stream) {
		switch f := frame.(type) {
		case *wire.Action:
			words = append(words, "action")
			actions = append(actions, f)
		case *wire.Ask:
			if f.Cancel {
				words = append(words, "cancel")
			} else {
				words = append(words, "ask")
			}
		case *wire.Ack:
			words = append(words, "ack")
		}
	}
	ht.Equal(b.t, "what the bot was sent", strings.Join(words, " "), want)
	return actions
}

// running returns a run that has reached bot a, and that bot.
func (r *rig) running(frame wire.Send) (*sent, *bot) {
	r.t.Helper()
	a := r.link("a")
	call := r.send("a", frame)
	a.got("action")
	r.want(call, "running")
	return call, a
}
