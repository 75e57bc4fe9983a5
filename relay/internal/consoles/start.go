package consoles

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/resumable"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// startTime is how long a bot has to start a console.
const startTime = 30 * time.Second

type startInput struct {
	Bot  string `path:"bot"`
	Body fleet.ConsoleRequest
}

// allowedAccount returns the account that the caller may ask a bot for. With a grant of only some accounts, "" means the first of those.
func allowedAccount(caller *gateway.Caller, asked string) (string, error) {
	if caller.MayUse(fleet.ConsoleAction) {
		return asked, nil
	}
	for _, action := range caller.Actions {
		if account, ok := strings.CutPrefix(action, fleet.ConsoleAccountPrefix); ok && (asked == "" || asked == account) {
			return account, nil
		}
	}
	// The account's name is the caller's choice, so it must never be matched against a pattern such as *-status.
	return "", fleet.Denied("%s may send only %s, and this needs %s", caller.By, strings.Join(caller.Actions, ", "),
		strings.TrimSuffix(fleet.ConsoleAccountPrefix+asked, ":")).WithHint("ask an admin for more access")
}

func checkRequest(request *fleet.ConsoleRequest) error {
	size := len(request.Argv)
	for _, word := range request.Argv {
		size += len(word)
	}
	if size > fleet.MaxConsoleCommand {
		return fleet.Invalid("the command has %d bytes, and the limit is %d", size, fleet.MaxConsoleCommand).WithHint("give a long script on standard input")
	}
	return fleet.CheckAccount(request.User)
}

func (s *Service) serveStart(ctx context.Context, caller *gateway.Caller, in *startInput) (*fleet.Console, error) {
	request := &in.Body
	if err := checkRequest(request); err != nil {
		return nil, err
	}
	var err error
	if request.User, err = allowedAccount(caller, request.User); err != nil {
		return nil, err
	}
	bot, err := s.reachable(ctx, caller, in.Bot)
	if err != nil {
		return nil, err
	}
	c := newConsole(s, row{
		Console: fleet.Console{
			ID: strings.ToLower(rand.Text()[:10]), Bot: bot.Name, By: caller.By, User: request.User, Started: time.Now().UTC(),
			Terminal: request.Terminal != nil, Command: fleet.DescribeArgv(request.Argv),
		},
		Setting: *cmp.Or(request.Terminal, &fleet.Terminal{}),
	}, 0)
	ctx, cancel := context.WithTimeout(ctx, startTime)
	defer cancel()
	ctx, release, err := c.takeTurn(ctx, false)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := s.admit(caller, c); err != nil {
		return nil, err
	}
	if err := c.start(ctx, request); err != nil {
		return nil, err
	}
	return new(c.snapshot().Console), nil
}

// start has the bot start the console, once the row and the audit log's line are on disk. It is never asked twice.
func (c *console) start(ctx context.Context, request *fleet.ConsoleRequest) error {
	s, r := c.service, c.snapshot()
	if err := c.change(r.By, func(*row) error { return nil }); err != nil {
		return err
	}
	// Other operators follow the events, and the command is not for them.
	started := r.event(fleet.EventConsoleStarted, r.By, " as "+cmp.Or(r.User, "the first account listed"))
	s.Events.NoteWithAuditDetail(started, started.Detail+": "+cmp.Or(r.Command, "its login shell"))
	if err := s.Events.AwaitDisk(); err != nil {
		return err
	}
	account, isRefusal, err := c.askToStart(ctx, request)
	if isRefusal {
		event := r.event(fleet.EventConsoleEnded, r.By, "")
		event.Statuses = []fleet.Status{fleet.Refused}
		s.Events.NoteWithAuditDetail(event, event.Detail+": "+reasonOf(fleet.AsProblem(err).Detail)) // it may quote the command
		return cmp.Or(s.remove(c), err)
	}
	defer s.background.Go(c.follow)
	if err != nil {
		const reason = "the bot did not say whether it had started"
		return cmp.Or(c.end(reason, r.By), error(fleet.Problemf(http.StatusBadGateway, "%s did not say whether it had started the console, which is now ended", r.Bot)))
	}
	return c.change(r.By, func(stored *row) error {
		stored.User = fleet.PrintableLine(fleet.Clip(account, fleet.MaxAccount))
		return nil
	})
}

// askToStart returns the account that the console runs as. isRefusal means that it is sure not to have started.
func (c *console) askToStart(ctx context.Context, request *fleet.ConsoleRequest) (account string, isRefusal bool, err error) {
	bot, done, err := c.openPipe(ctx, wire.Session{Start: request})
	if err != nil {
		return "", true, err
	}
	defer done()
	answer, err := exchangeGreetings(bot)
	if problem, ok := errors.AsType[*fleet.Problem](err); ok {
		return "", true, botRefusal(problem)
	}
	if err != nil {
		return "", false, err
	}
	return answer.Account, false, nil
}

// exchangeGreetings returns the bot's answer on a pipe that is to carry nothing, or its refusal.
func exchangeGreetings(bot io.ReadWriter) (*wire.Resume, error) {
	_ = wire.Write(bot, &wire.Resume{}) // the next read says what went wrong
	return resumable.ReadGreeting(wire.NewReader(bot, wire.SessionKinds, resumable.MaxFrame))
}

// botRefusal returns a bot's problem as the relay can answer with it: a bot must not choose any status, nor pass for the relay's word on a caller's key.
func botRefusal(problem *fleet.Problem) *fleet.Problem {
	status := problem.Status
	if status < http.StatusBadRequest || status > http.StatusInsufficientStorage || status == http.StatusUnauthorized {
		status = http.StatusBadGateway
	}
	return fleet.Problemf(status, "%s", fleet.Clip(problem.Detail, fleet.MaxError)).WithHint("%s", fleet.Clip(problem.Hint, fleet.MaxError))
}
