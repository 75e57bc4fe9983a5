package tui

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mattn/go-shellwords"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// maxAsked is how many of a job's bots are asked what they offer. The relay checks the action on each when it is sent.
const maxAsked = 200

// sendView picks the action to send to some bots.
type sendView struct {
	u      *ui
	bots   selection
	finish func(opener)
	table
	all, shown []offer
	filter     string
	loaded     bool
	err        error
}

// offer is an action, and how many of the bots would run it.
type offer struct {
	fleet.Action
	willing int
}

func openSend(bots selection, finish func(opener)) opener {
	return func(ctx context.Context, u *ui) view {
		v := &sendView{u: u, bots: bots, finish: finish}
		v.columns = []column{{title: "ACTION", limit: 28}, {title: "EFFECT", limit: 9}, {title: "BOTS", limit: 14, right: true}, {title: "WHAT IT DOES"}}
		asked := bots.names[:min(len(bots.names), maxAsked)]
		if len(asked) < len(bots.names) {
			v.columns[2].title = fmt.Sprint("FIRST ", maxAsked)
		}
		u.askOffers(ctx, strings.Join(asked, ","), func(offers []offer, err error) {
			v.all, v.loaded, v.err = offers, err == nil, err
			v.setFilter(v.filter)
		})
		return v
	}
}

// askOffers finds the actions of a target that this identity may send. Those that all of its bots refuse come last.
func (u *ui) askOffers(ctx context.Context, target string, then func([]offer, error)) {
	operator := u.is(fleet.RoleOperator)
	ask(ctx, u, func() ([]offer, error) {
		bots, err := u.Client.Actions(ctx, target)
		byName := map[string]offer{}
		for _, bot := range bots {
			for _, action := range bot.Actions {
				o, known := byName[action.Name]
				readOnly := action.ReadOnly && (o.ReadOnly || !known)
				if o.willing == 0 {
					o.Action = action
				}
				o.ReadOnly = readOnly
				if action.Refusal == "" {
					o.willing++
				}
				byName[action.Name] = o
			}
		}
		delete(byName, fleet.StepAction)                                                          // only a job can send it to any purpose
		maps.DeleteFunc(byName, func(_ string, o offer) bool { return !o.ReadOnly && !operator }) // the relay has applied the rest of the grant
		return slices.SortedFunc(maps.Values(byName), func(a, b offer) int {
			return cmp.Or(min(b.willing, 1)-min(a.willing, 1), strings.Compare(a.Name, b.Name))
		}), err
	}, then)
}

func (v *sendView) setFilter(text string) {
	v.filter, v.cursor = text, 0
	v.shown = slices.DeleteFunc(slices.Clone(v.all), func(o offer) bool { return !strings.Contains(strings.ToLower(o.Name), strings.ToLower(text)) })
}

func (v *sendView) title() (string, line) {
	return "Send to " + v.bots.String(), join("  ", faint.of("pick an action"), filterNote(v.filter))
}

func (v *sendView) keys() (keys []binding) {
	if len(v.shown) > 0 {
		keys = append(keys, binding{"enter", "pick", "fill in this action's arguments", func() {
			if o := v.shown[v.cursor]; o.willing == 0 && len(v.bots.names) <= maxAsked {
				v.u.complain(fleet.Denied("%s", o.Refusal))
			} else {
				v.u.push(openArguments(o.Action, v.bots, v.finish))
			}
		}})
	}
	return slices.Concat(keys, v.u.filterKeys("filter", "filter by name", v.filter, v.setFilter), v.table.keys(len(v.shown)))
}

func (v *sendView) draw(width, height int) []line {
	if !v.loaded {
		return awaited(v.err, width)
	} else if len(v.shown) == 0 {
		return message(faint, "There is no such action here that you may send.", width)
	}
	return v.table.draw(len(v.shown), width, height, func(i int) []line {
		o := v.shown[i]
		name, effect := plain.of(o.Name), yellow.of("changes")
		if o.willing == 0 {
			name, effect = faint.of(o.Name), faint.of("refused")
		} else if o.ReadOnly {
			effect = green.of("reads")
		}
		return []line{name, effect, plain.f("%d/%d", o.willing, min(len(v.bots.names), maxAsked)), faint.of(o.Summary)}
	})
}

// openArguments asks for an action's arguments, and sends it.
func openArguments(action fleet.Action, bots selection, finish func(opener)) opener {
	return func(ctx context.Context, u *ui) view {
		f := &form{u: u, name: "Send " + action.Name + " to " + bots.String(), about: cmp.Or(action.Summary, action.Name), verb: "send"}
		arguments := argumentFields(f, action)
		options := optionFields(f, len(bots.names))
		f.submit = func() (err error) {
			request := client.Request{Target: bots.target, Action: action.Name}
			if request.Args, err = arguments(); err != nil {
				return err
			}
			if request.SendOptions, err = options(); err != nil {
				return err
			}
			send := func() {
				act(ctx, u, func(ctx context.Context) (*fleet.Run, error) { return u.Client.Start(ctx, request) },
					func(run *fleet.Run) { finish(openRun(run.ID)) })
			}
			if action.ReadOnly {
				request.MaxChanged = 1 // the bots may have redefined it since it was listed
				send()
			} else {
				u.confirm("Run "+strings.TrimSpace(action.Name+" "+request.Args.Describe())+" on "+bots.String()+"?",
					"It can change "+phrase.Names(bots.names, 40)+".", send)
			}
			return nil
		}
		return f
	}
}

// argumentFields adds a field for each argument, and returns what reads them.
func argumentFields(f *form, action fleet.Action) func() (fleet.Args, error) {
	fields := make([]*field, len(action.Params))
	for i, p := range action.Params {
		hint := cmp.Or(p.Summary, string(p.Type))
		if !p.Required {
			hint += " (optional)"
		}
		fields[i] = f.add(p.Name, hint, "")
	}
	more := &field{}
	if action.Open {
		more = f.add("arguments", "name=value name=value… (optional)", "")
	}
	return func() (fleet.Args, error) {
		values := map[string]any{}
		pairs, err := split(more.value())
		if err != nil {
			return nil, err
		}
		for _, pair := range pairs {
			name, text, ok := strings.Cut(pair, "=")
			if !ok {
				return nil, fleet.Invalid("%q is not an argument", fleet.Clip(pair, 24)).WithHint("write it as name=value")
			}
			values[name] = text
		}
		for i, p := range action.Params {
			if text := fields[i].String(); text != "" && p.Name == fleet.ArgvParam {
				if values[p.Name], err = split(text); err != nil {
					return nil, err
				}
			} else if text != "" {
				values[p.Name] = text
			}
		}
		args, err := fleet.NewArgs(values)
		if err == nil {
			_, err = action.Check(args)
		}
		return args, err
	}
}

// split reads words as a shell would. There is no shell on the bot, so what would need one is refused.
func split(text string) ([]string, error) {
	var parser shellwords.Parser
	words, err := parser.Parse(text)
	if err != nil || parser.Position >= 0 {
		return nil, fleet.Invalid("the command has an open quote, or one of ; & | < > ( ), which need a shell").WithHint("close the quote, or write it as sh -c '…'")
	}
	return words, nil
}

// optionFields adds the fields that say how a run is carried out, and returns what reads them.
func optionFields(f *form, bots int) func() (fleet.SendOptions, error) {
	timeout := f.add("timeout", "end it after this long, as 5m (optional)", "")
	queue := f.add("queue", "wait this long for offline bots, as 24h (optional)", "")
	batch := &field{}
	if bots > 1 {
		batch = f.add("batch", "run on this many at a time, as 5 or 10% (optional)", "")
	}
	return func() (o fleet.SendOptions, err error) {
		o.Batch = batch.value()
		if o.Timeout, err = fleet.ParseDuration(cmp.Or(timeout.value(), "0")); err == nil {
			o.Queue, err = fleet.ParseDuration(cmp.Or(queue.value(), "0"))
		}
		return o, err
	}
}
