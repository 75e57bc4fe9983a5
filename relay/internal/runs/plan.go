package runs

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/botlog"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	maxKey = 256
	// maxRefreshed is the most bots that are asked again what they offer before a send is refused.
	maxRefreshed = 256
	// maxFanOut bounds the size of the arguments times the number of bots, since a result can echo its arguments.
	maxFanOut = 1 << 30
)

// plan is a send that has been checked.
type plan struct {
	spec
	bots []*registry.Bot
	// pickOne means that only the least busy of bots is to run it.
	pickOne bool
}

// staleCatalogError is a refusal that rests on what bots last reported, which may have changed since.
type staleCatalogError struct {
	error
	bots []*registry.Bot
}

func (e *staleCatalogError) Unwrap() error { return e.error }

// maybeStale makes a refusal a staleCatalogError, unless there are too many bots to ask again.
func maybeStale(err error, bots []*registry.Bot) error {
	if len(bots) > maxRefreshed {
		return err
	}
	return &staleCatalogError{err, bots}
}

// plan checks a send against the caller's grant and the bots' catalogs. It changes nothing.
func (s *Service) plan(caller *gateway.Caller, send *wire.Send) (*plan, error) {
	if err := checkSend(send); err != nil {
		return nil, err
	}
	if err := caller.CheckUse(send.Action); err != nil {
		return nil, err
	}
	p := &plan{pickOne: send.Any, spec: spec{
		ID: send.ID, By: caller.By, Target: fleet.Clip(send.Target, 1<<10), Action: send.Action, Args: send.Args,
		Queue: send.Queue, MaxFailures: send.MaxFailures,
	}}
	var err error
	if caller.Role == fleet.RoleBot {
		p.bots, p.Labels, err = s.matchPeers(caller, send)
	} else {
		p.bots, err = s.Registry.Match(send.Target, registry.SeenBy(caller))
	}
	if err != nil {
		return nil, err
	}
	p.ReadOnly, err = p.checkAction(caller)
	if err != nil {
		return nil, err
	}
	if !p.ReadOnly && !send.AllowUnknownLabels {
		if err := s.Registry.UnknownLabels(caller, send.Target); err != nil {
			return nil, fleet.RefuseUnknownLabels(err)
		}
	}

	count := len(p.bots)
	if p.pickOne {
		count = 1
	}
	p.Batch, err = batchSize(send, count)
	if err != nil {
		return nil, err
	}
	if size := send.Args.Size(); size > maxFanOut/count {
		return nil, fleet.Invalid("%d bytes of arguments to each of %d bots is more than the limit of %d in all", size, count, maxFanOut)
	}
	if !p.ReadOnly && send.MaxChanged > 0 && count > send.MaxChanged {
		problem := fleet.Problemf(http.StatusPreconditionRequired, "%s can change %d bots", send.Action, count).
			WithHint("confirm it with --yes, or in a URL with yes=true")
		problem.Bots = names(p.bots)
		return nil, problem
	}

	defaultTimeout := fleet.ChangeTimeout
	if p.ReadOnly {
		defaultTimeout = fleet.ReadOnlyTimeout
	}
	p.Timeout = cmp.Or(send.Timeout, defaultTimeout)
	p.Durable = !p.ReadOnly || send.Queue > 0 || send.Key != "" || send.Detach
	if p.Durable && caller.Key != (identity.Fingerprint{}) {
		p.SenderKey = caller.Key[:]
	}
	p.Live = send.Live && count == 1 && !send.Detach && !botlog.NeedsRedacting(caller, send.Action)
	if p.logged() || !send.Quiet {
		p.Described = send.Args.Describe()
	}
	if p.logged() && fleet.HidesValues(p.Described) {
		p.Hidden = s.describeHidden(send.Args)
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

func names(bots []*registry.Bot) []string {
	list := make([]string, len(bots))
	for i, bot := range bots {
		list[i] = bot.Name
	}
	return list
}

// matchPeers returns the bots of the target that let the calling bot ask for the action, and the caller's labels.
// Its refusal is the same whether or not a name exists, so that a bot cannot list the fleet.
func (s *Service) matchPeers(caller *gateway.Caller, send *wire.Send) ([]*registry.Bot, fleet.Labels, error) {
	self := s.Registry.BotOf(caller)
	if self == nil || self.State().Clone {
		return nil, nil, fleet.Denied("%s is revoked or a clone, and cannot call other bots", caller.Name)
	}
	view := &self.State().View
	admitsCaller := func(b *registry.Bot) bool { return b.State().Catalog.AdmitsPeer(view, send.Action) }
	bots, err := s.Registry.Match(send.Target, admitsCaller)
	if problem, ok := errors.AsType[*fleet.Problem](err); !ok || problem.Status != http.StatusNotFound {
		return bots, view.Labels, err
	}
	action := fleet.Clip(send.Action, 80)
	denied := fleet.Denied("%s does not let %s ask for %s, or does not exist", fleet.Clip(send.Target, 80), caller.Name, action).
		WithHint("its owner can add `%s: [%s]` under `peers`, in the `allow` of its bot.yaml", caller.Name, action)
	if bot := s.Registry.Bot(send.Target); bot != nil {
		return nil, nil, maybeStale(denied, []*registry.Bot{bot})
	}
	return nil, nil, denied
}

// support is what the catalogs of a plan's bots say of its action.
type support struct {
	// Some bot offers the action as read-only, or as a change.
	asReadOnly, asChange bool
	// argsValid is true if some bot takes the arguments. Otherwise argsError says why the last one does not.
	argsValid bool
	argsError error
	// someNeverLinked is true if a bot has yet to say what it offers.
	someNeverLinked bool
	lastCatalog     *registry.Catalog
}

func (p *plan) support() support {
	var found support
	for _, bot := range p.bots {
		catalog := bot.State().Catalog
		if catalog == found.lastCatalog {
			continue // most of a fleet shares one
		}
		found.lastCatalog = catalog
		if len(catalog.Actions) == 0 {
			found.someNeverLinked = true
		}
		action := catalog.Action(p.Action)
		if action == nil {
			continue
		}
		if action.ReadOnly {
			found.asReadOnly = true
		} else {
			found.asChange = true
		}
		if !found.argsValid {
			_, found.argsError = action.Check(p.Args)
			found.argsValid = found.argsError == nil
		}
	}
	return found
}

// checkAction refuses what no bot of the target could take. Where only some could not, they refuse for themselves.
func (p *plan) checkAction(caller *gateway.Caller) (readOnly bool, err error) {
	found := p.support()
	offered := found.asReadOnly || found.asChange
	switch {
	case !offered && !found.someNeverLinked:
		return false, maybeStale(fleet.UnknownAction(p.Action, found.lastCatalog.Actions), p.bots)
	case !offered:
		// A bot that has never linked may offer anything.
		if err := fleet.CheckActionName(p.Action); err != nil {
			return false, err
		}
	case !found.argsValid:
		return false, maybeStale(found.argsError, p.bots)
	}
	if caller.Role != fleet.RoleViewer {
		return found.asReadOnly && !found.asChange, nil
	}
	if !found.asReadOnly {
		return false, fleet.Denied("%s is a viewer, and %s is not read-only", caller.By, p.Action).WithHint("ask an admin for the operator role")
	}
	return true, nil // a bot on which the action is not read-only will refuse it
}

// batchSize returns how many of this many bots may run at once, or zero for all.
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
