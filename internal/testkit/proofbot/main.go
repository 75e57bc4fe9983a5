// Proofbot is the bot of the fault run: a small custom bot with file collectors, job steps, a deployment, and actions
// that write to the history as they run. It is built once, and its version is the last line of its executable.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"log"
	"os"
	"runtime"
	"time"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/collect"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/jobs"
	"github.com/edgectl/edgectl/botkit/schedules"
	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/testkit/proof"
)

func main() {
	history, err := proof.OpenHistory(os.Getenv(proof.HistoryVariable))
	if err != nil {
		log.Fatal(err)
	}
	w := &witness{history: history, life: rand.Text()[:8]}
	bot := &botkit.Bot{
		Version: version(),
		Parts:   []host.Part{w.learnName, collect.Part(file.Kind()), jobs.Part(job.Drivers{}), schedules.Part, w.deploying},
		Actions: []botkit.Action{
			botkit.NewAction(botkit.Spec{Name: proof.ActionOnce}, w.work),
			botkit.NewAction(botkit.Spec{Name: proof.ActionIdempotent, Idempotent: true}, w.work),
			botkit.NewAction(botkit.Spec{Name: proof.ActionEcho, ReadOnly: true}, perform),
			botkit.NewAction(botkit.Spec{Name: proof.ActionUsage, ReadOnly: true}, usage),
			botkit.NewAction(botkit.Spec{Name: proof.ActionTick}, w.tick),
			botkit.NewAction(botkit.Spec{Name: proof.ActionLeak}, leak),
			botkit.NewAction(botkit.Spec{Name: proof.ActionActivate}, w.activate),
			botkit.NewAction(botkit.Spec{Name: proof.ActionCheck, ReadOnly: true}, w.check),
		},
	}
	bot.Main()
}

func version() string {
	data, err := os.ReadFile("/proc/self/exe") // the path may be another version's by now
	if err != nil {
		log.Fatal(err)
	}
	return string(data[bytes.LastIndexByte(data, '\n')+1:])
}

type witness struct {
	history         *proof.History
	name, life, dir string
}

func (w *witness) learnName(h *host.Host) (func(context.Context), error) {
	w.name = h.Name
	return nil, nil
}

func (w *witness) work(ctx context.Context, call *botkit.Call, task proof.Task) (string, error) {
	event := proof.Event{Kind: proof.Began, Tag: task.Tag, Run: call.ID, Bot: w.name, Life: w.life}
	w.history.Add(event)
	tag, err := perform(ctx, call, task)
	event.Kind, event.Status = proof.Ended, fleet.OK
	if err != nil && ctx.Err() != nil {
		event.Status = fleet.Cancelled
	} else if err != nil {
		event.Status = fleet.Failed
	}
	w.history.Add(event)
	return tag, err
}

func perform(ctx context.Context, _ *botkit.Call, task proof.Task) (string, error) {
	if await.Sleep(ctx, task.Take) != nil {
		return "", ctx.Err()
	}
	if task.Fail {
		return "", errors.New("it was asked to fail")
	}
	return task.Tag, nil
}

func usage(context.Context, *botkit.Call, struct{}) (proof.Usage, error) {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	files, err := os.ReadDir("/proc/self/fd")
	return proof.Usage{Goroutines: runtime.NumGoroutine(), Files: len(files), Memory: int(memory.HeapAlloc)}, err
}

// leak is how the run shows that its checker sees one.
func leak(_ context.Context, _ *botkit.Call, amount proof.Usage) (done struct{}, err error) {
	memory, files := make([]byte, amount.Memory), make([]*os.File, amount.Files)
	for i := range files {
		if files[i], err = os.Open(os.DevNull); err != nil {
			return done, err
		}
	}
	for range amount.Goroutines {
		go func() {
			time.Sleep(time.Hour)
			runtime.KeepAlive(memory)
			runtime.KeepAlive(files)
		}()
	}
	return done, nil
}
