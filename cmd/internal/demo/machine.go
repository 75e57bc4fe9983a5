package demo

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/user"
	"time"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/internal/await"
)

// MachineCommand is the word after `edgectl demo` that calls RunMachine.
const MachineCommand = "machine"

// RunMachine runs the bot of a shop as one of the demo's versions.
func RunMachine(ctx context.Context, dir, version string) error {
	if version == faultyVersion {
		return errors.New("this version is broken on purpose")
	}
	return shopBot(dir, version).Run(ctx)
}

// shopBot is a real bot, on which a make-believe shop trades.
func shopBot(dir, version string) *botkit.Bot {
	bot := &botkit.Bot{Dir: dir, Version: version, Parts: []host.Part{trade, Collecting()}, Actions: []botkit.Action{
		botkit.NewAction(botkit.Spec{Name: "change-price", Summary: "Set an item's price at the till, which is sometimes busy"}, changePrice),
		botkit.NewAction(botkit.Spec{Name: "count-stock", Summary: "Say what is on the shelves", ReadOnly: true}, countStock),
	}}
	addTill(bot)
	return bot
}

// consoleAccounts lets a shop open a console as the account that already runs any command there, if bot.yaml can name that.
func consoleAccounts(bot string) []string {
	own, err := user.Current()
	if bot == depot || err != nil {
		return nil
	}
	allowed := policy.Additions{Console: []string{own.Username}}
	if allowed.Check() != nil {
		return nil
	}
	return allowed.Console
}

func goods() []string {
	return []string{"apples", "bread", "cheese", "coffee", "eggs", "milk", "rice", "tea"}
}

// trade gives the bot's log something to say.
func trade(h *host.Host) (func(context.Context), error) {
	if h.Name == depot {
		h.Warn("printer", "its label printer is out of paper")
	}
	return func(ctx context.Context) {
		for pause(ctx, 3*time.Second) == nil {
			if item := goods()[rand.N(len(goods()))]; rand.N(10) == 0 {
				h.Log.Warn("stock is low", "item", item, "left", rand.N(5))
			} else {
				h.Log.Info("sold", "item", item, "count", 1+rand.N(4), "till", 1+rand.N(3))
			}
		}
	}, nil
}

type price struct {
	Item  string  `json:"item" doc:"what to price, such as tea"`
	Price float64 `json:"price" doc:"its new price, such as 2.50"`
}

func changePrice(ctx context.Context, _ *botkit.Call, p price) (string, error) {
	if err := pause(ctx, 3*time.Second); err != nil {
		return "", err
	} else if rand.N(6) == 0 {
		return "", errors.New("the till is busy")
	}
	return fmt.Sprintf("%s now costs %.2f", p.Item, p.Price), nil
}

func countStock(context.Context, *botkit.Call, struct{}) (map[string]int, error) {
	stock := map[string]int{}
	for _, item := range goods() {
		stock[item] = rand.N(90)
	}
	return stock, nil
}

// pause waits for a random time, up to longest.
func pause(ctx context.Context, longest time.Duration) error {
	return await.Sleep(ctx, rand.N(longest))
}
