package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) tailCommand() *cobra.Command {
	request := fleet.TailRequest{Last: 10}
	var bare bool
	cmd := &cobra.Command{
		Use:   "tail TARGET [PATH]",
		Short: "Follow logs on bots",
		Long: `Follow a file on bots or, with no PATH, the bots' own logs. PATH is absolute, and may be
a quoted glob. Each line has its bot's name before it.

A tail goes on from its place when a file is rotated, a link drops or the relay restarts.
Bots that come online are taken in. Ctrl-C stops.

` + targetHelp,
		Example: `  edgectl tail shop-17
  edgectl tail role=web '/var/log/app/*.log' --grep 'ERROR|panic'
  edgectl tail shop-17 /var/log/syslog -n all --no-follow --no-prefix > syslog`,
		Args:              takes(1, 2),
		ValidArgsFunction: first(a.completeTarget),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			request.Target = args[0]
			if len(args) > 1 {
				request.Path = args[1]
			} else if at := parseSide(args[0]); at.target != "" && !strings.Contains(at.target, "=") {
				request.Target, request.Path = at.target, at.path // as cp takes it
			}
			return a.tail(ctx, c, request, bare)
		}),
	}
	flags := cmd.Flags()
	flags.VarP(value(&request.Last, func(text string) (int, error) {
		if strings.EqualFold(text, "all") {
			return -1, nil
		}
		return between(0, math.MaxInt32)(text)
	}), "lines", "n", "start with the last `N` lines of each file, or all (default 10)")
	flags.StringVar(&request.Grep, "grep", "", "show only lines that match this regular expression, `RE`; the bots filter")
	flags.BoolVar(&request.NoFollow, "no-follow", false, "stop at the end of the files")
	flags.BoolVar(&bare, "no-prefix", false, "leave out the name before each line")
	flags.BoolP("follow", "f", true, "") // for fingers that know tail(1)
	_ = flags.MarkHidden("follow")
	cmd.PreRun = func(*cobra.Command, []string) {
		follow, _ := flags.GetBool("follow")
		request.NoFollow = request.NoFollow || !follow
	}
	return cmd
}

func (a *App) tail(ctx context.Context, c *client.Client, request fleet.TailRequest, bare bool) error {
	bots, err := c.Bots(ctx, request.Target)
	if err != nil {
		return err
	}
	p := &linePrinter{App: a, bare: bare, glob: strings.ContainsAny(request.Path, "*?["), colours: map[string]int{}}
	// Files are named from the last folder that has no wildcard.
	p.folder = request.Path[:strings.LastIndexAny(request.Path[:max(strings.IndexAny(request.Path, "*?["), 0)], `/\`)+1]
	for _, bot := range bots {
		if bot.Status != fleet.BotRevoked {
			p.add(bot.Name)
		}
	}
	failed := map[string]bool{}
	for lines, err := range c.TailLines(ctx, request) {
		if one, ok := errors.AsType[*client.BotError](err); ok {
			failed[one.Bot] = true
			p.note(one.Bot, one.Err.Error())
		} else if err != nil {
			return err
		} else if err := p.print(&lines); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return partly(len(p.colours)-len(failed), len(failed))
}

// linePrinter writes a tail.
type linePrinter struct {
	*App
	bare, glob bool
	folder     string
	colours    map[string]int
	width      int
	out        []byte
}

func (p *linePrinter) add(bot string) {
	if _, known := p.colours[bot]; !known {
		p.colours[bot], p.width = len(p.colours), max(p.width, len(bot))
	}
}

func (p *linePrinter) note(bot, text string) {
	if bot != "" && !strings.HasPrefix(text, bot+" ") {
		text = bot + ": " + text
	}
	p.Screen.Notef("edgectl: %s", fleet.PrintableLine(text))
}

func (p *linePrinter) print(lines *client.Lines) error {
	out := p.Screen.Out
	if lines.Notice {
		p.note(lines.Bot, lines.Line.Line)
		return nil
	}
	if p.json() {
		for text := range bytes.Lines(lines.Text) {
			lines.Line.Line = string(bytes.TrimSuffix(text, []byte("\n")))
			if err := out.JSONLine(&lines.Line); err != nil {
				return err
			}
		}
		return nil
	}
	// As with send, a pipe gets the exact bytes and a terminal none that it would act on.
	text := lines.Text
	if out.Terminal() {
		text = []byte(fleet.Printable(string(text)))
	}
	if !p.bare {
		p.add(lines.Bot)
		prefix := fmt.Sprintf("%-*s", p.width, lines.Bot)
		if p.glob {
			prefix += " " + strings.TrimPrefix(lines.Path, p.folder)
		}
		prefix = out.Nth(p.colours[lines.Bot], fleet.PrintableLine(fleet.Clip(prefix, 200))+" |") + " "
		p.out = p.out[:0]
		for line := range bytes.Lines(text) {
			p.out = append(append(p.out, prefix...), line...)
			if len(p.out) >= 1<<20 {
				_, _ = out.Write(p.out)
				p.out = p.out[:0]
			}
		}
		text = p.out
	}
	_, _ = out.Write(text)
	return out.Failure()
}
