package demo

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/deploy"
	"github.com/edgectl/edgectl/fleet"
)

// tillDeployment gives each shop the till's prices, and a greeting of its own. It takes the probation.
const tillDeployment = `deployments:
  till:
    bots: role=shop
    files:
      /opt/till/prices.csv: {from: prices.csv}
      /opt/till/greeting.txt: {template: greeting.tmpl}
    activate: restart-till
    check: till-healthy
    probation: %s
    waves: 1,100%%
`

const greetingTemplate = "Welcome to {{.Name}}, region {{.Labels.region}}\n"

// till is the demo's app. It works if it can read its prices.
type till struct{ folder string }

// diskOf returns the folder that stands for the file system of a bot's machine, since the demo's bots share a real one.
func diskOf(botDir string) string { return botDir + "-disk" }

// addTill gives a bot the means to deploy the till.
func addTill(b *botkit.Bot) {
	t := till{filepath.Join(diskOf(b.Dir), "opt", "till")}
	b.Parts = append(b.Parts, deploy.PartUnder(diskOf(b.Dir)))
	b.Actions = append(b.Actions,
		botkit.NewAction(botkit.Spec{Name: "restart-till", Summary: "Restart the till, and say how it greets"}, t.restart),
		botkit.NewAction(botkit.Spec{Name: "till-healthy", Summary: "Check that the till can read its prices", ReadOnly: true}, t.check))
}

// allowTill is what a shop's owner does before the bot is enrolled.
func allowTill(b *botkit.Bot) error {
	b.AllowRead = append(b.AllowRead, diskOf(b.Dir))
	b.AllowWrite = append(b.AllowWrite, diskOf(b.Dir))
	return os.MkdirAll(diskOf(b.Dir), 0o700)
}

func (t till) restart(context.Context, *botkit.Call, struct{}) (string, error) {
	greeting, err := os.ReadFile(filepath.Join(t.folder, "greeting.txt"))
	return strings.TrimSpace(string(greeting)), err
}

func (t till) check(context.Context, *botkit.Call, struct{}) (string, error) {
	file, err := os.Open(filepath.Join(t.folder, "prices.csv"))
	if err != nil {
		return "", err
	}
	defer file.Close()
	prices := csv.NewReader(file)
	prices.FieldsPerRecord = 2
	rows, err := prices.ReadAll()
	if err != nil {
		return "", fmt.Errorf("the till cannot read its prices: %w", err)
	}
	return strconv.Itoa(len(rows)) + " prices", nil
}

// writeTill writes a fleet file with the till's next version beside it, and returns the file's path.
// A faulty version has a decimal comma in a price.
func (f *Fleet) writeTill(text string, faulty bool) (string, error) {
	f.tillVersion++
	mark := "."
	if faulty {
		mark = ","
	}
	prices := fmt.Sprintf("bread,1.80\ntea,%d%s50\n", f.tillVersion, mark)
	path := filepath.Join(f.dir, "fleet.yaml")
	return path, errors.Join(
		os.WriteFile(path, []byte(text), 0o600),
		os.WriteFile(filepath.Join(f.dir, "prices.csv"), []byte(prices), 0o600),
		os.WriteFile(filepath.Join(f.dir, "greeting.tmpl"), []byte(greetingTemplate), 0o600))
}

// Deploy applies the demo's fleet file with the till's next version, and says what to expect. Bots that join later take it too.
func (f *Fleet) Deploy(ctx context.Context, faulty bool) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	path, err := f.writeTill(fleetFile+fmt.Sprintf(tillDeployment, Probation), faulty)
	if err != nil {
		return "", err
	}
	if _, err := f.Client.ApplyFile(ctx, path, fleet.ApplyRequest{}); err != nil {
		return "", err
	}
	if faulty {
		return "These prices have a typo. One shop tries them, fails its check, and goes back.", nil
	}
	return "New prices go to one shop, and then to the rest.", nil
}

// deploy shows a good version reaching every shop, and a bad one stopping at the first.
func (t *tour) deploy(f *Fleet) {
	text := fmt.Sprintf(tillDeployment, "100ms")
	apply := func(faulty bool, wantExit int) {
		var path string
		t.do(func() (err error) {
			path, err = f.writeTill(text, faulty)
			return err
		})
		t.runWords(wantExit, "apply", "-f", path, "--yes")
	}
	t.say("A deployment says which files the shops must have, what makes them take effect, and how to tell that it worked.")
	apply(false, 0)
	t.say("The next prices have a typo. One shop tries them, fails its check and goes back. The others never get them.")
	apply(true, 3)
	t.run(0, "deployments show till")
}
