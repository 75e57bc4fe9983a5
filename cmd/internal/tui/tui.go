// Package tui owns the operator's cockpit: a stack of views over one live picture of the fleet.
//
// A view is a model in a file of its own, and one that can be opened by name has a
// line in places. Views run on one goroutine and do no I/O: see work.go.
package tui

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// Options say which fleet to show.
type Options struct {
	Client *client.Client
	// Screen is the terminal, which a console takes over.
	Screen *screen.Screen
	// Welcome is shown until the first key is pressed.
	Welcome string
	// Probation is what a new rollout suggests; by default, fleet.DefaultProbation.
	Probation time.Duration
	// Join, if set, starts a machine with an enrolment token. The demo has machines to spare.
	Join func(ctx context.Context, token *fleet.Token) error
	// Deploy, if set, deploys another version of the demo's app, and says what to expect.
	Deploy func(ctx context.Context, faulty bool) (string, error)
}

// Run shows the fleet until the user quits, ctx ends or the relay refuses this
// identity. Runs and rollouts that were started go on.
func Run(ctx context.Context, o Options) error {
	u := newUI(ctx, o)
	defer u.close()
	u.follow()
	return u.run(ctx)
}

func (u *ui) run(ctx context.Context, options ...tea.ProgramOption) error {
	// At 120 frames a second, a key is drawn within one frame of a 60 Hz display.
	program := tea.NewProgram(u, append([]tea.ProgramOption{tea.WithoutSignalHandler(), tea.WithFPS(120)}, options...)...)
	defer context.AfterFunc(ctx, program.Quit)()
	_, err := program.Run()
	if ctx.Err() != nil {
		return ctx.Err() // the terminal may be gone, which is then no news
	}
	return errors.Join(u.refusal, err)
}

// view is one screen.
type view interface {
	// title names the view, and sums up what it shows.
	title() (name string, summary line)
	// draw returns at most height lines. Its cost does not grow with the fleet.
	draw(width, height int) []line
	// keys returns what can be done just now, by this identity.
	keys() []binding
}

// typist is a view that takes text. It is given the keys that it has not bound.
type typist interface{ typed(tea.Msg) }

// opener makes a view. ctx ends when the view is closed.
type opener func(ctx context.Context, u *ui) view

// binding is a key and what it does. What is shown and what works therefore never differ.
type binding struct {
	// keys are separated by spaces, and the first is shown.
	keys string
	// label is empty for a key that only the help lists.
	label, help string
	do          func()
}

// place is a view that `:` opens by name. Those that are tabs also have a number.
type place struct {
	name, summary string
	open          opener
	tab           bool
	role          fleet.Role
}

// places lists the views. A tab gets its number, its key and its line in the help from its place here.
func (u *ui) places() []place {
	return slices.DeleteFunc([]place{
		{"fleet", "every bot, live", openFleet, true, fleet.RoleViewer},
		{"runs", "what was sent, and what came of it", openRuns, true, fleet.RoleViewer},
		{"rollouts", "upgrades, wave by wave", openRollouts, true, fleet.RoleViewer},
		{"data", "streams, their rates and backlog, and collectors' errors", openData, true, fleet.RoleViewer},
		{"entities", "live objects, their windows and patterns, and groups", openEntities, true, fleet.RoleViewer},
		{"deployments", "which bots have which files, and what has failed or drifted", openDeployments, true, fleet.RoleViewer},
		{"enrol", "add a bot", openEnrol, false, fleet.RoleAdmin},
		{"help", "this page", openHelp, false, fleet.RoleViewer},
	}, func(p place) bool { return !u.is(p.role) })
}

type layer struct {
	view
	close context.CancelFunc
}

// ui is the Bubble Tea model, and all that views share.
type ui struct {
	Options
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	inbox   chan func()

	me     fleet.Whoami
	roster *roster
	// lost is why the relay cannot be heard, and heard is when it last could.
	lost     error
	heard    time.Time
	watchers []watcher
	// acting is how many changes the relay has yet to answer.
	acting int

	width, height int
	tab           string
	stack         []layer
	prompt        *prompt
	notice        notice
	copied        string  // on its way to the clipboard
	handOver      tea.Cmd // gives the terminal to a console
	leaving       bool    // it will quit once the relay has answered
	quitting      bool
	refusal       error
}

func newUI(ctx context.Context, o Options) *ui {
	u := &ui{Options: o, inbox: make(chan func(), inboxSize), roster: newRoster(), notice: notice{accent, o.Welcome}}
	u.ctx, u.stop = context.WithCancel(ctx)
	u.me.Role = fleet.RoleViewer
	u.visit(u.places()[0])
	return u
}

func (u *ui) close() {
	u.stop()
	u.workers.Wait()
}

// mayUse reports whether an action is within this identity's grant.
func (u *ui) mayUse(action string) bool {
	return len(u.me.Actions) == 0 || slices.ContainsFunc(u.me.Actions, func(pattern string) bool {
		ok, _ := path.Match(pattern, action)
		return ok
	})
}

// is reports whether this identity has at least the role.
func (u *ui) is(role fleet.Role) bool {
	ranks := []fleet.Role{fleet.RoleViewer, fleet.RoleOperator, fleet.RoleAdmin}
	return slices.Index(ranks, u.me.Role) >= slices.Index(ranks, role)
}

func (u *ui) top() view { return u.stack[len(u.stack)-1].view }

func (u *ui) push(open opener) {
	ctx, cancel := context.WithCancel(u.ctx)
	u.stack = append(u.stack, layer{open(ctx, u), cancel})
}

// unwind closes all but the first depth views.
func (u *ui) unwind(depth int) {
	for _, l := range u.stack[depth:] {
		l.close()
	}
	u.stack = slices.Delete(u.stack, depth, len(u.stack))
}

func (u *ui) back() { u.unwind(len(u.stack) - 1) }

// finisher returns what ends a series of steps that begins with the next view: it closes them, and shows their outcome.
func (u *ui) finisher() func(opener) {
	depth := len(u.stack)
	return func(outcome opener) {
		u.unwind(depth)
		u.push(outcome)
	}
}

func (u *ui) visit(p place) {
	if p.tab {
		u.tab = p.name
		u.unwind(0)
	}
	u.push(p.open)
}

func (u *ui) say(text string) { u.notice = notice{green, text} }

func (u *ui) complain(err error) { u.notice = notice{red, err.Error()} }

// quit lets a change that is on its way be answered, unless it is asked twice.
func (u *ui) quit() { u.quitting, u.leaving = u.acting == 0 || u.leaving, true }

// keys returns the bindings that apply. Of two for one key, the first is used.
func (u *ui) keys() []binding {
	if u.prompt != nil {
		return u.prompt.keys(u)
	}
	keys := u.top().keys()
	if len(u.stack) > 1 {
		keys = append(keys, binding{"esc", "back", "go back", u.back})
	}
	if _, typing := u.top().(typist); typing {
		return keys
	}
	for _, p := range u.places() {
		if number := u.tabNumber(p.name); number != "" {
			keys = append(keys, binding{number, "", "go to " + p.name, func() { u.visit(p) }})
		}
	}
	return append(keys,
		binding{":", "", "type a command", func() { u.prompt = &prompt{sign: ":", accept: u.command} }},
		binding{"?", "help", "list the keys", func() { u.push(openHelp) }},
		binding{"q", "quit", "quit; runs and rollouts go on", u.quit})
}

// command opens the place that text begins the name of, or the bot of that name.
func (u *ui) command(text string) {
	text = strings.Replace(strings.ToLower(strings.TrimSpace(text)), "enroll", "enrol", 1)
	if text == "" {
		return
	}
	if u.roster.byName[text] != nil {
		u.push(openBot(text))
		return
	}
	var names []string
	for _, p := range u.places() {
		names = append(names, p.name)
		if strings.HasPrefix(p.name, text) {
			u.visit(p)
			return
		}
	}
	if strings.HasPrefix("quit", text) {
		u.quit()
		return
	}
	u.complain(fleet.Invalid("there is no command %q", fleet.Clip(text, 40)).WithHint("try %s, quit or a bot's name", strings.Join(names, ", ")))
}

type tick struct{}

// clock keeps ages on the screen current.
func clock() tea.Cmd { return tea.Every(time.Second, func(time.Time) tea.Msg { return tick{} }) }

// Init implements tea.Model.
func (u *ui) Init() tea.Cmd { return tea.Batch(u.listen, clock()) }

// Update implements tea.Model.
func (u *ui) Update(msg tea.Msg) (_ tea.Model, next tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		u.width, u.height = msg.Width, msg.Height
	case tick:
		next = clock()
	case news:
		u.take(msg)
		next = u.listen
	case returned:
		msg()
	case tea.KeyPressMsg:
		if msg.String() == "ctrl+z" {
			return u, tea.Suspend
		}
		u.press(msg)
	case tea.PasteMsg:
		u.typed(msg)
	}
	if u.quitting {
		return u, tea.Quit
	}
	if u.handOver != nil {
		next, u.handOver = tea.Batch(next, u.handOver), nil
	}
	if u.copied != "" {
		next, u.copied = tea.Batch(next, tea.SetClipboard(u.copied)), ""
	}
	return u, next
}

func (u *ui) press(key tea.KeyPressMsg) {
	u.notice = notice{}
	name := key.String()
	if name == "ctrl+c" {
		u.quit()
		return
	}
	for _, b := range u.keys() {
		if slices.Contains(strings.Fields(b.keys), name) {
			b.do()
			return
		}
	}
	u.typed(key)
}

func (u *ui) typed(msg tea.Msg) {
	if u.prompt != nil {
		u.prompt.typed(msg)
	} else if t, ok := u.top().(typist); ok {
		t.typed(msg)
	}
}
