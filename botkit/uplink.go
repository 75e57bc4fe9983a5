package botkit

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/actions"
	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/internal/witness"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/traffic"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	dialTime = 30 * time.Second
	// refusedRedial is the pace of a bot that the relay has turned away: an admin may yet put that right.
	refusedRedial = 30 * time.Second
	// complaintGap is how often a failure that goes on is logged again.
	complaintGap = 10 * time.Minute
	// A metered bot waits for one part in meteredPatience of the time that it has tried in vain, up to meteredRedial.
	meteredPatience, meteredRedial = 5, 10 * time.Minute
)

// uplink keeps the bot linked, over one link at a time.
type uplink struct {
	host     *host.Host
	profile  *identity.Profile
	dialer   *transport.Dialer
	executor *executor.Executor
	reporter *reporter
	witness  *witness.Witness
	// admission is the relay's word that this bot belongs.
	admission *host.Document
	log       *slog.Logger
	climb     climb
	traffic   *traffic.Ledger
	// network is what the dialer is set for. The two change only between links.
	network fleet.Network
	// limit is the dialer's.
	limit atomic.Pointer[transport.Limit]

	mu         sync.Mutex
	status     savedStatus
	complained time.Time
	// statusFailure is that of the last write of the status, and unsavedProfile is one that could not be written.
	statusFailure  error
	unsavedProfile *identity.Profile
}

func newUplink(h *host.Host, profile *identity.Profile, set *actions.Set, userAgent string) (u *uplink, err error) {
	u = &uplink{
		host: h, profile: profile, executor: h.Executor, reporter: &reporter{host: h, actions: set}, log: h.Log,
		witness: witness.Open(h.Dir, h.Log), admission: h.Document(wire.AdmissionDocument),
		climb:  climb{pace: transport.ClimbPace()},
		status: savedStatus{statusFormat, Status{Version: h.Version, PID: os.Getpid()}},
	}
	if profile.Mend(filepath.Join(h.Dir, identity.BotFile)) != nil {
		u.unsavedProfile = new(*profile)
	}
	if u.traffic, err = traffic.Open(h.Dir, traffic.BotFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
		u.log.Warn("the count of bytes starts again from nothing", "error", err)
	}
	if u.dialer, err = profile.Dialer(userAgent); err == nil {
		u.dialer.Patient, u.dialer.Counter = true, &u.traffic.Counter
	}
	return u, err
}

// followNetwork sets the dialer for what the owner now says of the line.
func (u *uplink) followNetwork() {
	u.network = u.host.Policy.Network()
	dialer := *u.dialer // what is left of the last connection may still read the old one
	dialer.Metered, dialer.Limit = u.network.Metered, transport.NewLimit(u.network.Rate)
	u.dialer = &dialer
	u.limit.Store(dialer.Limit)
}

// keep links, and links again, until ctx ends.
func (u *uplink) keep(ctx context.Context) {
	defer u.note(StateStopped, "", nil)
	defer func() { u.traffic.Save(time.Now()) }()
	u.note(StateConnecting, "", nil)
	redial := transport.RedialPace()
	var conn *transport.Conn
	lastLinked := time.Now()
	for ctx.Err() == nil {
		var err error
		if conn == nil {
			u.followNetwork()
			dialing, cancel := context.WithTimeout(ctx, dialTime)
			conn, err = u.profile.Dial(dialing, u.dialer)
			cancel()
		}
		if err == nil {
			l := &link{uplink: u, conn: conn}
			conn, err = l.serve(ctx)
			if !l.welcomed.IsZero() {
				redial.Lasted(time.Since(l.welcomed))
				u.climb.lasted(l.conn.Kind(), time.Since(l.welcomed))
				lastLinked = time.Now()
			}
			if l.wasDropped.Load() {
				redial.Reset() // a pause that grew with each pushed policy would use up its probation
			}
		}
		if conn != nil || ctx.Err() != nil {
			continue
		}
		state, wait := StateConnecting, redial.After(err)
		if refusal := identity.Refusal(err); refusal != nil {
			err = refusal
			if refusal.Final() {
				state, wait = StateRefused, refusedRedial+rand.N(refusedRedial)
			}
		}
		if u.network.Metered {
			// Each attempt costs as much as half an hour of heartbeats.
			wait = max(wait, min(time.Since(lastLinked)/meteredPatience, meteredRedial))
		}
		u.note(state, "", err)
		_ = await.Sleep(ctx, wait)
	}
	if conn != nil {
		_ = conn.Close()
	}
}

// note logs a change of state, and leaves it for `bot status`.
func (u *uplink) note(state string, kind transport.Kind, cause error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	s := &u.status
	changed, first := state != s.State || string(kind) != s.Transport, s.Error == "" && cause != nil
	if !changed && !first && time.Since(u.complained) < complaintGap {
		return
	}
	if changed {
		s.State, s.Transport, s.Since = state, string(kind), time.Now().UTC()
	}
	s.Error = ""
	if state == StateLinked {
		u.log.Info("linked", "name", u.profile.Name, "transport", kind)
	} else if cause != nil {
		s.Error, u.complained = cause.Error(), time.Now()
		u.log.Warn("not linked, trying again", "reason", s.Error)
	}
	u.saveStatusLocked()
}

func (u *uplink) warn(warnings []string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if slices.Equal(warnings, u.status.Warnings) {
		return
	}
	for _, warning := range warnings {
		if !slices.Contains(u.status.Warnings, warning) {
			u.log.Warn(warning)
		}
	}
	u.status.Warnings = warnings
	u.saveStatusLocked()
}

func (u *uplink) saveStatusLocked() { u.statusFailure = writeStatus(u.host.Dir, &u.status) }

// learn saves the transport that won, and the relay's addresses. Earlier addresses
// stay behind them, so that a relay which names itself wrongly strands nobody.
func (u *uplink) learn(kind transport.Kind, relay transport.Addresses) {
	if relay.Check() != nil {
		relay = transport.Addresses{}
	}
	relay = relay.Then(u.profile.Relay, identity.MaxAddresses)
	if kind == u.profile.Last && reflect.DeepEqual(relay, u.profile.Relay) {
		return
	}
	u.profile.Last, u.profile.Relay = kind, relay
	u.mu.Lock()
	u.unsavedProfile = new(*u.profile)
	u.mu.Unlock()
	_ = u.saveUnsaved() // upkeep tries again, and warns
}

// better returns a connection on a better transport than kind, or nil once ctx ends or there can be none.
func (u *uplink) better(ctx context.Context, relay transport.Addresses, kind transport.Kind) *transport.Conn {
	u.climb.linked(kind, time.Now())
	// A metered bot stays on TCP, where an idle link costs less.
	if kind == transport.H3 || kind == transport.H2 && u.network.Metered {
		return nil
	}
	for await.Sleep(ctx, time.Until(u.climb.due)) == nil {
		dialing, cancel := context.WithTimeout(ctx, dialTime/3)
		conn, err := u.dialer.Better(dialing, relay, kind)
		cancel()
		u.climb.tried(err, u.network.Metered, time.Now())
		if err == nil || errors.Is(err, transport.ErrBest) {
			return conn
		}
	}
	return nil
}
