// Package consoles owns the bot's side of consoles and forwards: what the owner allows, how long
// each lives with nobody attached, and how an upgrade waits for them.
package consoles

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/resumable"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// reviewEvery is how often the sessions are held to the policy and to their time limits.
	reviewEvery = 250 * time.Millisecond
	// stopTime is how long a bot that stops gives its sessions to say so.
	stopTime = 3 * time.Second
	// maxSessions also counts those that have ended, and whose last pieces nobody has fetched.
	maxSessions = 4*fleet.MaxConsolesOnBot + fleet.MaxForwardedOnBot
)

// Part is a host.Part.
func Part(h *host.Host) (func(context.Context), error) {
	return newService(h, fleet.Linger, fleet.ConsoleUpgradeWait).run, nil
}

type service struct {
	*host.Host
	linger, upgradeWait time.Duration
	// changed is raised when a session begins, ends or is forgotten.
	changed await.Signal

	mu       sync.Mutex
	sessions map[sessionKey]*session
	stopping bool
	upgrade  upgradeWait
}

func newService(h *host.Host, linger, upgradeWait time.Duration) *service {
	s := &service{Host: h, linger: linger, upgradeWait: upgradeWait, sessions: map[sessionKey]*session{}}
	h.Services[wire.ConsoleService] = s.serving(s.startConsole)
	h.Services[wire.ForwardService] = s.serving(s.dial)
	h.Services[wire.PermitService] = s.permit
	h.Quiescers = append(h.Quiescers, s.quiesce)
	return s
}

// sessionKey has the caller's name, so that nobody can reach another's session by its id.
type sessionKey struct{ service, by, id string }

// session is a console or a forwarded connection.
type session struct {
	key sessionKey
	end *resumable.End
	log *slog.Logger
	// ready is closed once the rest of these are set, or failure is.
	ready   chan struct{}
	failure error
	account string
	// allowed asks the policy again, and hangUp ends what the session is joined to.
	allowed func(*policy.Policy) error
	hangUp  func(reason string)

	// These are guarded by the service's lock.
	running bool
	// reason is why it was ended, if it did not end by itself.
	reason string
	holder string
	// attended counts the pipes that have an operator at their other end, and idleSince is when the last of them or the session ended.
	attended  int
	idleSince time.Time
}

// opener sets a new session going, and returns what runs it to its end.
type opener func(context.Context, *session, *wire.Session) (run func(), err error)

// serving returns the service that finds or opens the session that a pipe asks for, and carries it.
func (s *service) serving(open opener) host.Service {
	return func(ctx context.Context, stream transport.Stream, asked *wire.Pipe) {
		var params wire.Session
		if err := wire.Unmarshal(asked.Params, &params); err != nil {
			host.Refuse(stream, fleet.Invalid("the request cannot be read: %v", err))
			return
		}
		key := sessionKey{asked.Service, asked.By, params.ID}
		if params.End != "" {
			s.stop(s.find(key), params.End)
		}
		// Nothing starts on a pipe that the relay has already given up.
		pipe := resumable.NewPipe(stream)
		greeting, err := pipe.Greeting()
		if err != nil {
			return
		}
		found, err := s.findOrOpen(ctx, key, &params, open)
		if err == nil && params.Attended {
			err = s.attend(found, greeting)
		}
		if err != nil {
			host.Refuse(stream, err)
			return
		}
		if params.Attended {
			defer s.leave(found)
		}
		_ = found.end.Answer(pipe, greeting, found.account) // the caller comes back if it can
	}
}

func (s *service) find(key sessionKey) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions[key]
}

func (s *service) findOrOpen(ctx context.Context, key sessionKey, params *wire.Session, open opener) (*session, error) {
	found, isNew, err := s.reserve(key, params.Start != nil || params.Dial)
	if err != nil {
		return nil, err
	}
	if !isNew {
		<-found.ready
		return found, found.failure
	}
	defer close(found.ready)
	run, err := open(ctx, found, params)
	if err != nil {
		found.log.Warn(key.service+" refused", "reason", err)
		found.failure = err
		s.forget(found)
		return nil, err
	}
	go func() {
		defer s.forget(found)
		run()
	}()
	return found, nil
}

// reserve returns the session of a key. If there is none and mayOpen is set, it takes a place for one.
func (s *service) reserve(key sessionKey, mayOpen bool) (found *session, isNew bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if found = s.sessions[key]; found != nil {
		return found, false, nil
	}
	if !mayOpen {
		return nil, false, fleet.Problemf(http.StatusGone, "the bot no longer has it: it has restarted, or nobody was attached for %s", fleet.FormatDuration(s.linger))
	}
	log := s.Log.With("id", fleet.Clip(key.id, 40), "by", key.by)
	if err := s.checkRoomLocked(key.service); err != nil {
		log.Warn(key.service+" refused", "reason", err)
		return nil, false, err
	}
	found = &session{key: key, end: resumable.New(), log: log, ready: make(chan struct{}), running: true, idleSince: time.Now()}
	s.sessions[key] = found
	s.changed.Raise()
	return found, true, nil
}

func (s *service) checkRoomLocked(service string) error {
	limit, what := fleet.MaxForwardedOnBot, "forwarded connections"
	if service == wire.ConsoleService {
		limit, what = fleet.MaxConsolesOnBot, "consoles"
	}
	switch {
	case s.stopping, service == wire.ConsoleService && s.upgrade.holders > 0:
		return fleet.Problemf(http.StatusServiceUnavailable, "%s is about to restart", s.Name).WithHint("try again in a moment")
	case len(s.runningLocked(service)) >= limit:
		return fleet.Problemf(http.StatusTooManyRequests, "%s has %d %s open, which is the limit", s.Name, limit, what).WithHint("end some of them")
	case len(s.sessions) >= maxSessions:
		return fleet.Problemf(http.StatusTooManyRequests, "%s holds the output of too many consoles that nobody has fetched", s.Name).
			WithHint("it lets each go after %s", fleet.FormatDuration(s.linger))
	}
	return nil
}

func (s *service) runningLocked(service string) (running []*session) {
	for key, one := range s.sessions {
		if key.service == service && one.running {
			running = append(running, one)
		}
	}
	return running
}

// attend counts an operator's pipe, unless another of their processes has taken the session over. leave must then follow.
func (s *service) attend(one *session, greeting *wire.Resume) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !greeting.TakeOver && greeting.Holder != one.holder {
		return fleet.Conflict("the console has been attached to from elsewhere")
	}
	one.holder = greeting.Holder
	one.attended++
	return nil
}

func (s *service) leave(one *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	one.attended--
	one.idleSince = time.Now()
}

// stop ends a session, which may be nil, unless it has ended already.
func (s *service) stop(one *session, reason string) {
	if one == nil {
		return
	}
	<-one.ready
	s.mu.Lock()
	isFirst := one.running && one.reason == ""
	if isFirst {
		one.reason = fleet.PrintableLine(fleet.Clip(reason, fleet.MaxError))
	}
	reason = one.reason
	s.mu.Unlock()
	if isFirst && one.failure == nil {
		one.hangUp(reason)
	}
}

// markEnded says that what the session was joined to is gone. It returns why, unless that ended by itself.
func (s *service) markEnded(one *session) (reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	one.running = false
	one.idleSince = time.Now()
	s.changed.Raise()
	return one.reason
}

func (s *service) forget(one *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	one.running = false
	delete(s.sessions, one.key)
	s.changed.Raise()
}

func (s *service) all() (sessions []*session, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.sessions)), s.changed.Next()
}

// run reviews the sessions until the bot stops, and then ends them. With none, it does not wake.
func (s *service) run(ctx context.Context) {
	defer s.stopAll()
	for ctx.Err() == nil {
		sessions, changed := s.all()
		if len(sessions) == 0 {
			select {
			case <-changed:
			case <-ctx.Done():
			}
			continue
		}
		current := s.policyNow()
		for _, one := range sessions {
			s.review(one, current)
		}
		_ = await.Sleep(ctx, reviewEvery)
	}
}

// policyNow is the last good policy. The bot warns of a bad edit elsewhere.
func (s *service) policyNow() *policy.Policy {
	current, _ := s.Policy.Current()
	return current
}

const withdrawn = "the machine's owner no longer allows it"

func (s *service) review(one *session, current *policy.Policy) {
	select {
	case <-one.ready:
	default:
		return
	}
	s.mu.Lock()
	running := one.running
	abandoned := one.attended == 0 && time.Since(one.idleSince) > s.linger
	s.mu.Unlock()
	switch {
	case abandoned && !running:
		one.end.Close(resumable.ErrFinished)
	case abandoned:
		s.stop(one, fmt.Sprintf("nobody was attached for %s", fleet.FormatDuration(s.linger)))
	// The policy is asked afresh before a verdict, since the session may be newer than current.
	case running && one.allowed(current) != nil && one.allowed(s.policyNow()) != nil:
		s.stop(one, withdrawn)
	}
}

func (s *service) stopAll() {
	s.mu.Lock()
	s.stopping = true
	s.mu.Unlock()
	sessions, _ := s.all()
	for _, one := range sessions {
		go s.stop(one, "the bot was stopped or restarted")
	}
	impatience := time.After(stopTime)
	for {
		sessions, changed := s.all()
		if len(sessions) == 0 {
			return
		}
		select {
		case <-changed:
		case <-impatience:
			for _, one := range sessions {
				one.end.Close(resumable.ErrFinished)
			}
		}
	}
}
