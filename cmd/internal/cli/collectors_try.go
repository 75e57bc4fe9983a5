package cli

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/trying"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// maxNotesShown is how many lines of each fate are explained on standard error.
const maxNotesShown = 50

func (a *App) tryCommand() *cobra.Command {
	var file, bot string
	cmd := &cobra.Command{
		Use:   "try NAME -f FILE",
		Short: "Run a sample through a collector, and print what would be stored",
		Long: `Run the sample on standard input through one collector of a fleet file, and through its stream's time and schema.
The records go to standard output as they would be stored. What was dropped or would be a dead letter goes to standard
error, with its line and the reason. Nothing is applied, and without --bot no relay is needed.

The sample is what the source would read: lines of the log, messages one to a line, or a page of Prometheus metrics.
For a source with no format, such as sql or journald, it is records as JSON.

It exits 3 if some records would be dead letters or lose their own time, and 1 if all would be dead or the collector would stop.`,
		Example: "  edgectl collectors try web -f fleet.yaml < access.log\n  tail -n 100 access.log | edgectl collectors try web -f fleet.yaml --bot shop-17",
		Args:    takes(1, 1),
		ValidArgsFunction: first(func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return collectorsIn(file).offer("", typed)
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			if file == "" || file == "-" {
				return misuse(cmd, "try needs -f FILE, and the sample on standard input")
			}
			return a.tryCollector(cmd.Context(), args[0], file, bot)
		},
	}
	cmd.Flags().StringVarP(&file, "file", "f", "", "the fleet `FILE`")
	_ = cmd.MarkFlagFilename("file", "yaml", "yml")
	cmd.Flags().StringVar(&bot, "bot", "", "take the labels of the bot with this `NAME`")
	completeFlag(cmd, "bot", a.completeBots)
	return cmd
}

// collectorsIn returns the collectors of a fleet file. The name comes before -f, so the file is often yet to be named.
func collectorsIn(file string) candidates {
	if file == "" {
		file = "fleet.yaml"
	}
	text, _ := yamlfile.ReadFile(file) // a file that cannot be read has none to offer
	found := candidates{}
	for _, name := range config.CollectorNames(string(text)) {
		found[name] = ""
	}
	return found
}

func (a *App) tryCollector(ctx context.Context, name, file, botName string) error {
	text, err := yamlfile.ReadFile(file)
	if err != nil {
		return err
	}
	bot, err := a.botToTry(ctx, botName)
	if err != nil {
		return err
	}
	collector, err := trying.Load(file, string(text), name, a.Connectors, bot)
	if err != nil {
		return err
	}
	if _, keyboard := a.Screen.In(); keyboard {
		return fleet.Invalid("try reads the sample from standard input, which is a terminal").WithHint("give it a file, as in `< access.log`, or a pipe")
	}
	input, err := a.Screen.ReadAll(ctx, trying.MaxSample+1)
	if err != nil {
		return err
	}
	result, err := collector.Try(ctx, input)
	if err != nil {
		return err
	}
	if err := show(a, result, func() { a.showTried(result) }); err != nil {
		return err
	}
	if result.Stops != "" {
		return exitError(ExitFailed)
	}
	return partly(len(result.Records)+result.Count(trying.Dropped), result.Count(trying.Dead)+result.Count(trying.Untimed))
}

// botToTry asks the relay only if a bot is named.
func (a *App) botToTry(ctx context.Context, name string) (*fleet.Bot, error) {
	if name == "" {
		return nil, nil
	}
	c, err := client.Open(a.options())
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Bot(ctx, name)
}

func (a *App) showTried(result *trying.Result) {
	for _, record := range result.Records {
		if a.Screen.Out.JSONLine(json.RawMessage(record.AppendJSON(nil))) != nil {
			return // exit reports a failure of standard output
		}
	}
	verdicts := map[trying.Fate]string{trying.Dropped: "dropped", trying.Dead: "dead letter", trying.Untimed: "not under its own time"}
	shown := map[trying.Fate]int{}
	unshown := 0
	for _, note := range result.Notes {
		if shown[note.Fate] == maxNotesShown {
			unshown++
			continue
		}
		shown[note.Fate]++
		place := fmt.Sprintf("line %d", note.Line)
		if note.Line == 0 {
			place = fmt.Sprintf("record %d", note.Item)
		}
		a.Screen.Notef("%s: %s (%s): %s", place, verdicts[note.Fate], note.Key, fleet.PrintableLine(note.Reason))
	}
	if unshown > 0 {
		a.Screen.Notef("and %d more, which -o json lists", unshown)
	}
	for _, warning := range result.Warnings {
		a.Screen.Notef("warning: %s", fleet.PrintableLine(warning))
	}
	if result.Stops != "" {
		a.Screen.Notef("The collector would stop, and store nothing: %s", fleet.PrintableLine(result.Stops))
		return
	}
	a.Screen.Notef("%s would be stored, %d dropped, %d dead.", phrase.Count(len(result.Records), "record"), result.Count(trying.Dropped), result.Count(trying.Dead))
}
