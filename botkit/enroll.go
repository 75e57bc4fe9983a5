package botkit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
)

// enrollWait is how long an enrolment waits for a relay that is starting or crowded.
const enrollWait = 30 * time.Second

// Enroll does what Run does before it serves: it enrols the bot if need be, and
// saves its settings. It returns the bot's name.
func (b *Bot) Enroll(ctx context.Context) (name string, err error) {
	unlock, err := b.lock()
	if err != nil {
		return "", err
	}
	defer unlock()
	if err := b.prepare(ctx); err != nil {
		return "", err
	}
	profile, err := b.loadProfile()
	if err != nil {
		return "", err
	}
	return profile.Name, nil
}

// lock takes the folder, and makes it only for a bot that could start.
func (b *Bot) lock() (unlock func(), err error) {
	if b.Token != "" {
		_, err = b.token()
	} else {
		_, err = b.loadProfile()
	}
	if err != nil {
		return nil, err
	}
	return disk.Lock(b.dir(), "bot")
}

func (b *Bot) token() (*identity.Token, error) {
	token, err := identity.ParseToken(b.Token)
	if err == nil && token.Invite {
		return nil, fleet.Invalid("that token is an invite for a person").WithHint("give it to `edgectl login`; `edgectl enroll` makes one for a bot")
	}
	return token, err
}

func (b *Bot) loadProfile() (*identity.Profile, error) {
	profile, err := identity.LoadProfile(b.profilePath())
	if errors.Is(err, disk.ErrDamaged) {
		return nil, fleet.Invalid("%v", err).WithHint("enrol the bot again: `edgectl bot run --token T`, with a token from `edgectl enroll NAME --replace`")
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return profile, err
	}
	hint := "give its folder with --dir, or enrol one: `edgectl bot run --token T`, with a token from `edgectl enroll`"
	if _, err := os.Stat(filepath.Join(b.dir(), identity.BotCopyFile)); err == nil {
		hint = fmt.Sprintf("if its %s was lost, copy %s to that name; otherwise %s", identity.BotFile, identity.BotCopyFile, hint)
	}
	return nil, fleet.Invalid("no bot is enrolled in %s", b.dir()).WithHint("%s", hint)
}

// prepare checks what it can before it spends the token, and saves the settings only afterwards.
// An invalid policy stops only a first enrolment, when somebody is there to mend it.
func (b *Bot) prepare(ctx context.Context) error {
	if err := b.additions().Check(); err != nil {
		return err
	}
	if b.Managed != nil && *b.Managed != "" {
		if err := fleet.CheckPolicyName(*b.Managed); err != nil {
			return err
		}
	}
	_, fault := policy.Load(b.dir())
	if _, err := os.Stat(b.profilePath()); err != nil && fault != nil {
		return fault
	}
	if b.Token != "" {
		if err := b.redeem(ctx); err != nil {
			return err
		}
	}
	profile, err := b.loadProfile()
	if err != nil {
		return err
	}
	if b.Name != "" && !strings.EqualFold(b.Name, profile.Name) {
		return fleet.Conflict("the bot in %s is enrolled as %s, not %s", b.dir(), profile.Name, fleet.Clip(b.Name, 80)).
			WithHint("leave out --name, or give a new token to enrol it afresh")
	}
	if route := profile.With(b.route()); route != profile.Route {
		profile.Route = route
		if _, err := profile.Dialer(""); err != nil {
			return err
		}
		if err := profile.Save(b.profilePath()); err != nil {
			return err
		}
	}
	return b.saveAllowed(fault != nil)
}

// saveAllowed writes to bot.yaml what the flags allow. A service may give them at every start, so if the
// file is invalid the bot starts without what they would add. It never starts with what they take away.
func (b *Bot) saveAllowed(fileIsInvalid bool) error {
	if b.AllowExec != nil && (!fileIsInvalid || !*b.AllowExec) {
		if err := policy.AllowExec(b.dir(), *b.AllowExec); err != nil {
			return err
		}
	}
	if b.Managed != nil && (!fileIsInvalid || *b.Managed == "") {
		if err := policy.SetManaged(b.dir(), *b.Managed); err != nil {
			return err
		}
	}
	if fileIsInvalid {
		return nil
	}
	return b.additions().Save(b.dir())
}

func (b *Bot) additions() policy.Additions {
	return policy.Additions{Read: b.AllowRead, Write: b.AllowWrite, Console: b.AllowConsole, Forward: b.AllowForward}
}

func (b *Bot) redeem(ctx context.Context) error {
	token, err := b.token()
	if err != nil {
		return err
	}
	enrollment := identity.Enrollment{Token: token, Name: b.Name, DefaultName: hostName(), Route: b.route(), UserAgent: b.userAgent("")}
	tell := func(err error, _ time.Duration) {
		if b.Log != nil {
			fmt.Fprintf(b.Log, "not enrolled yet, trying again: %s\n", fleet.PrintableLine(err.Error()))
		}
	}
	_, err = backoff.Retry(ctx, func() (*identity.Profile, error) {
		ctx, cancel := context.WithTimeout(ctx, enrollWait)
		defer cancel()
		profile, err := identity.Enroll(ctx, b.profilePath(), enrollment)
		if err != nil && !retryable(err) {
			err = backoff.Permanent(err)
		}
		return profile, err
	}, backoff.WithMaxElapsedTime(enrollWait), backoff.WithNotify(tell))
	return err
}

// retryable reports whether an enrolment may succeed if it is simply tried again.
// Unlike other callers it waits for a crowded relay, and does not wait for one that is not the token's.
func retryable(err error) bool {
	if refusal := identity.Refusal(err); refusal != nil {
		return refusal.Status == http.StatusTooManyRequests || identity.Retryable(refusal)
	}
	_, wrong := errors.AsType[*identity.WrongRelayError](err)
	return identity.Retryable(err) && !wrong
}

// hostName returns the machine's name as a bot can bear it.
func hostName() string {
	name, _ := os.Hostname() // with none, the relay asks for one
	name = strings.Map(func(r rune) rune {
		if fleet.CheckName("x"+string(r)) != nil {
			return '-'
		}
		return r
	}, strings.ToLower(name))
	return strings.Trim(name[:min(len(name), 63)], "-._")
}
