package runs

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	maxKey = 256
	// maxRefreshed is the most bots that are asked afresh what they offer before a send is refused.
	maxRefreshed = 256
	// maxFanOut bounds the arguments times the bots, since a result can echo its arguments.
	maxFanOut = 1 << 30
)

// plan is a send that has been checked.
type plan struct {
	spec
	bots []*registry.Bot
	any  bool
}

// staleError is a refusal that rests on what bots last reported, which may have changed since.
type staleError struct {
	error
	bots []*registry.Bot
}

func (e *staleError) Unwrap() error { return e.error }

func stale(err error, bots []*registry.Bot) error {
	if len(bots) > maxRefreshed {
		return err
	}
	return &staleError{err, bots}
}

// plan checks a send against the caller's grant and the bots' catalogs. It changes nothing.
func (s *Service) plan(caller *gateway.Caller, send *wire.Send) (*plan, error) {
	p := &plan{any: send.Any, spec: spec{
		ID: send.ID, By: caller.By, Target: fleet.Clip(send.Target, 1<<10), Action: send.Action, Args: send.Args,
		Queue: send.Queue, MaxFailures: send.MaxFailures,
	}}
	err := checkSend(send)
	if err != nil {
		return nil, err
	}
	if !caller.MayUse(send.Action) {
		return nil, fleet.Denied("%s may send only %s", caller.By, strings.Join(caller.Actions, ", ")).WithHint("ask an admin for more access")
	}
	if caller.Role == fleet.RoleBot {
		p.bots, p.Labels, err = s.peers(caller, send)
	} else {
		p.bots, err = s.Registry.Match(send.Target, registry.SeenBy(caller))
	}
	if err != nil {
		return nil, err
	}
	if err := p.checkAction(caller); err != nil {
		return nil, err
	}

	count := len(p.bots)
	if send.Any {
		count = 1
	}
	if p.Batch, err = batchSize(send, count); err != nil {
		return nil, err
	}
	if size := send.Args.Size(); size > maxFanOut/count {
		return nil, fleet.Invalid("%d bytes of arguments to each of %d bots is more than the limit of %d in all", size, count, maxFanOut)
	}
	if !p.ReadOnly && send.MaxChanged > 0 && count > send.MaxChanged {
		problem := fleet.Problemf(http.StatusPreconditionRequired, "%s can change %d bots", send.Action, count).WithHint("confirm it with --yes, or in a URL with yes=true")
		problem.Bots = names(p.bots)
		return nil, problem
	}
	p.Timeout = cmp.Or(send.Timeout, fleet.ChangeTimeout)
	if p.ReadOnly {
		p.Timeout = cmp.Or(send.Timeout, fleet.ReadOnlyTimeout)
	}
	p.Durable = !p.ReadOnly || send.Queue > 0 || send.Key != "" || send.Detach
	p.Live = send.Live && count == 1 && !send.Detach
	if p.logged() || !send.Quiet {
		p.Described = send.Args.Describe()
	}
	return p, nil
}

func checkSend(send *wire.Send) error {
	switch {
	case send.Timeout < 0 || send.Timeout > fleet.MaxWait || send.Queue < 0 || send.Queue > fleet.MaxWait:
		return fleet.Invalid("a timeout, or a time in the queue, can be up to %s", fleet.FormatDuration(fleet.MaxWait))
	case send.MaxFailures != nil && (*send.MaxFailures < 0 || *send.MaxFailures > fleet.MaxBots):
		return fleet.Invalid("the number of failures to allow can be from 0 to %d", fleet.MaxBots)
	case len(send.Key) > maxKey:
		return fleet.Invalid("an idempotency key can have up to %d bytes", maxKey)
	}
	return send.Args.Valid()
}

func digest(send *wire.Send) []byte {
	if send.Key == "" {
		return nil
	}
	sum := sha256.Sum256(wire.Marshal(&wire.Send{Target: send.Target, Action: send.Action, Args: send.Args, Redo: send.Redo}))
	return sum[:16]
}

func names(bots []*registry.Bot) []string {
	list := make([]string, len(bots))
	for i, bot := range bots {
		list[i] = bot.Name
	}
	return list
}

// peers returns the bots of the target that let the calling bot ask for the action.
// It refuses alike whether or not a name exists.
func (s *Service) peers(caller *gateway.Caller, send *wire.Send) ([]*registry.Bot, fleet.Labels, error) {
	self := s.Registry.BotOf(caller)
	if self == nil || self.State().Clone {
		return nil, nil, fleet.Denied("%s is revoked or a clone, and cannot call other bots", caller.Name)
	}
	view := &self.State().View
	bots, err := s.Registry.Match(send.Target, func(b *registry.Bot) bool { return b.State().Catalog.AdmitsPeer(view, send.Action) })
	if problem, ok := errors.AsType[*fleet.Problem](err); !ok || problem.Status != http.StatusNotFound {
		return bots, view.Labels, err
	}
	denied := fleet.Denied("%s does not let %s ask for %s, or does not exist", fleet.Clip(send.Target, 80), caller.Name, fleet.Clip(send.Action, 80)).
		WithHint("its owner can add to its bot.yaml: allow: {peers: {%s: [%s]}}", caller.Name, fleet.Clip(send.Action, 80))
	if bot := s.Registry.Bot(send.Target); bot != nil {
		return nil, nil, stale(denied, []*registry.Bot{bot})
	}
	return nil, nil, denied
}

// checkAction refuses what no bot of the target could take. Where only some could not, they refuse for themselves.
func (p *plan) checkAction(caller *gateway.Caller) error {
	var offered, readOnly, changes, valid, unheard bool
	var invalid error
	var last *registry.Catalog
	for _, bot := range p.bots {
		catalog := bot.State().Catalog
		if catalog == last {
			continue
		}
		last, unheard = catalog, unheard || len(catalog.Actions) == 0
		action := catalog.Action(p.Action)
		if action == nil {
			continue
		}
		offered, readOnly, changes = true, readOnly || action.ReadOnly, changes || !action.ReadOnly
		if !valid {
			_, invalid = action.Check(p.Args)
			valid = invalid == nil
		}
	}
	switch {
	case !offered && !unheard:
		return stale(fleet.UnknownAction(p.Action, last.Actions), p.bots)
	case !offered:
		// A bot that has never linked may offer anything.
		if err := fleet.CheckActionName(p.Action); err != nil {
			return err
		}
	case !valid:
		return stale(invalid, p.bots)
	}
	p.ReadOnly = readOnly && !changes
	if caller.Role == fleet.RoleViewer {
		if !readOnly {
			return fleet.Denied("%s is a viewer, and %s is not read-only", caller.By, p.Action).WithHint("ask an admin for the operator role")
		}
		p.ReadOnly = true // a bot on which it is not refuses
	}
	return nil
}

func batchSize(send *wire.Send, bots int) (int, error) {
	if send.Batch == "" {
		if send.MaxFailures == nil {
			return 0, nil
		}
		return *send.MaxFailures + 1, nil
	}
	number, percent := strings.CutSuffix(strings.TrimSpace(send.Batch), "%")
	n, err := strconv.Atoi(number)
	if err != nil || n < 1 || percent && n > 100 {
		return 0, fleet.Invalid("%q is not a batch size", fleet.Clip(send.Batch, 40)).WithHint("give a number of bots, or a percentage such as 10%%")
	}
	if percent {
		n = max(bots*n/100, 1)
	}
	return n, nil
}

// pick returns the least busy bot that can take the run, or else the one most likely to return.
func (s *Service) pick(p *plan) *registry.Bot {
	rank := func(bot *registry.Bot) (unfit int, busy int64) {
		state := bot.State()
		if action := state.Catalog.Action(p.Action); action == nil || action.Refusal != "" || state.Clone && !p.ReadOnly {
			unfit += 2
		}
		if state.Gone() {
			unfit += 4
		}
		b := s.bots[bot]
		if b == nil || b.link == nil {
			return unfit + 1, -state.AwaySince.Unix()
		}
		return unfit, int64(len(b.tasks))
	}
	s.turn = (s.turn + 1) % fleet.MaxBots
	at := s.turn % len(p.bots)
	return slices.MinFunc(slices.Concat(p.bots[at:], p.bots[:at]), func(a, b *registry.Bot) int {
		aUnfit, aBusy := rank(a)
		bUnfit, bBusy := rank(b)
		return cmp.Or(aUnfit-bUnfit, cmp.Compare(aBusy, bBusy))
	})
}

func overloaded(what string, limit int) error {
	return fleet.Problemf(http.StatusTooManyRequests, "the relay is at its limit of %d %s", limit, what).
		WithHint("wait for runs to end, or cancel some")
}
