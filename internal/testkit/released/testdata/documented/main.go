// Documented uses every Go name that the docs of version 0.1.0 show. It is compiled, and never run.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/jobs"
	"github.com/edgectl/edgectl/botkit/knowledge"
	"github.com/edgectl/edgectl/botkit/rules"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/fleet/job/drivers"
	"github.com/edgectl/edgectl/relay"
	"github.com/edgectl/edgectl/relay/lake"
)

func main() {
	ctx := context.Background()
	c, err := client.Open(client.Options{})
	must(err)
	operate(ctx, c)
	stream(ctx, c)
	watch(ctx, c)
	embedRelay(ctx)
	customBot(ctx)
}

func operate(ctx context.Context, c *client.Client) {
	token, err := c.Enroll(ctx, fleet.TokenRequest{Name: "shop-17", Labels: fleet.Labels{"region": "eu"}})
	must(err)
	run, err := c.Send(ctx, client.Request{Target: "region=eu", Action: "facts"})
	must(err)
	fmt.Println(token.Token, run.ID, run.Results[0].Status == fleet.OK, run.Results[0].Stdout)

	var copied []fleet.Copied
	copied, err = c.CopyTo(ctx, client.CopyRequest{Target: "shop-17", Local: "prices.csv", Remote: "/srv/drop/"})
	fmt.Println(copied, err)
	copied, err = c.CopyFrom(ctx, client.CopyRequest{Target: "shop-17", Local: ".", Remote: "/var/log/app"})
	fmt.Println(copied, err)
	for line, err := range c.Tail(ctx, fleet.TailRequest{Target: "shop-17"}) {
		fmt.Println(line.Bot, err)
	}
}

func stream(ctx context.Context, c *client.Client) {
	published, err := c.Publish(ctx, "orders", []byte(`{"total":1}`), "key")
	must(err)
	for record, err := range c.Read(ctx, "orders", client.ReadOptions{After: published.LastSeq, Follow: true}) {
		fmt.Println(record.Seq, record.Bot, record.Time, string(record.Data), err)
	}
	reply, err := c.Ask(ctx, "prices", []byte(`{"sku":"A-17"}`), client.AskOptions{Group: "quotes"})
	must(err)
	fmt.Println(reply.Output)
	must(c.Work(ctx, "orders", client.WorkOptions{Group: "billing", Concurrency: 4},
		func(ctx context.Context, task *client.Task) (reply []byte, err error) {
			return task.Record.Data, nil
		}))
}

func watch(ctx context.Context, c *client.Client) {
	page, err := c.Entities(ctx, fleet.EntityQuery{Prefix: "/vehicle/"})
	must(err)
	entity, err := c.Entity(ctx, page.Entities[0].URI)
	must(err)
	for event, err := range c.WatchEntity(ctx, entity.URI) {
		fmt.Println(event.Type, event.Entity.State, err)
	}
	for event, err := range c.WatchEntities(ctx, fleet.EntityQuery{Prefix: "/vehicle/"}) {
		fmt.Println(event.URI, err)
	}
	for pulse, err := range c.Pulse(ctx) {
		fmt.Println(pulse, err)
	}
}

func embedRelay(ctx context.Context) {
	r, err := relay.Open(ctx, relay.Config{Data: "relay", Listen: "127.0.0.1:7443", Lake: "lake"})
	must(err)
	go func() { must(r.Serve(ctx)) }()
	selection := lake.Selection{Fields: []string{"total"}, Bots: "all", Since: time.Now().Add(-time.Hour), Until: time.Now()}
	for record, err := range r.Lake().Scan(ctx, "orders", selection) {
		fmt.Println(string(record.Data), err)
	}
}

type greeting struct {
	Name string `json:"name"`
}

func customBot(ctx context.Context) {
	greet := func(_ context.Context, _ *botkit.Call, g greeting) (string, error) { return "hello " + g.Name, nil }
	var own host.Part = func(*host.Host) (func(context.Context), error) { return nil, nil }
	var all job.Drivers = drivers.All()
	bot := &botkit.Bot{
		Dir:     "bot",
		Version: "1.0.0",
		Actions: []botkit.Action{botkit.NewAction(botkit.Spec{Name: "greet", Summary: "Say hello", ReadOnly: true}, greet)},
		Parts:   []host.Part{jobs.Part(all), jobs.Part(job.Drivers{}), knowledge.Part(func(name string) {}), rules.Part(), own},
	}
	limits, err := knowledge.Read(bot.Dir, "limits")
	fmt.Println(string(limits), err)
	run, err := bot.Send(ctx, client.Request{Target: "role=gateway", Action: "ping"})
	fmt.Println(run.OK(), err)
	bot.Main()
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
