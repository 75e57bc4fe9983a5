package tui

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
)

// openEnrol asks what a token is for, and makes it.
func openEnrol(ctx context.Context, u *ui) view {
	finish := u.finisher()
	f := &form{u: u, name: "Enrol", about: "Make a token that lets a machine join as a bot.", verb: "make the token"}
	name := f.add("name", "the bot's name; by default its host's", "")
	labels := f.add("labels", "region=eu,role=shop (optional)", "")
	uses := f.add("machines", "how many may use the token; by default 1", "")
	ttl := f.add("good for", "how long the token lasts; by default 1h", "")
	f.submit = func() (err error) {
		request := fleet.TokenRequest{Name: name.value(), TTL: ttl.value(), Labels: fleet.Labels{}}
		request.Uses, err = strconv.Atoi(cmp.Or(uses.value(), "1"))
		if err != nil || request.Uses < 1 {
			return fleet.Invalid("%q is not a number of machines", fleet.Clip(uses.value(), 40))
		}
		for _, pair := range strings.FieldsFunc(labels.value(), func(r rune) bool { return r == ',' }) {
			key, text, ok := strings.Cut(strings.TrimSpace(pair), "=")
			if _, twice := request.Labels[key]; !ok || twice || strings.Contains(text, "=") {
				return fleet.Invalid("%q is not one new label", fleet.Clip(pair, 80)).WithHint("write them like region=eu,role=shop")
			}
			request.Labels[key] = text
		}
		act(ctx, u, func(ctx context.Context) (*fleet.Token, error) { return u.Client.Enroll(ctx, request) },
			func(token *fleet.Token) { finish(openToken(token)) })
		return nil
	}
	return f
}

// tokenView shows the command that uses a token, and the bots that arrive with it.
type tokenView struct {
	ctx     context.Context
	u       *ui
	token   *fleet.Token
	arrived []string
}

func openToken(token *fleet.Token) opener {
	return func(ctx context.Context, u *ui) view {
		v := &tokenView{ctx: ctx, u: u, token: token}
		u.watchers = append(u.watchers, watcher{ctx, func(e *fleet.Event) {
			if e.Type == fleet.EventBotEnrolled && slices.Contains(strings.Fields(e.Detail), token.ID) {
				v.arrived = append(v.arrived, e.Bot)
			}
		}})
		return v
	}
}

func (v *tokenView) command() string { return "sudo edgectl bot install --token " + v.token.Token }

func (v *tokenView) title() (string, line) {
	lasts := "expired"
	if left := time.Until(v.token.Expires); left > 0 {
		lasts = "expires in " + phrase.Roughly(left)
	}
	return strings.TrimSpace("Enrol " + v.token.Name), faint.of("for " + phrase.Count(v.token.Uses, "machine") + ", " + lasts)
}

func (v *tokenView) keys() (keys []binding) {
	u := v.u
	if n := len(v.arrived); n > 0 {
		keys = append(keys, binding{"enter", "open", "open the bot that arrived", func() { u.push(openBot(v.arrived[n-1])) }})
	}
	if len(v.arrived) >= v.token.Uses {
		return keys
	}
	if u.Join != nil {
		keys = append(keys, binding{"d", "run it on a demo machine", "start a machine with this token", func() {
			act(v.ctx, u, func(ctx context.Context) (struct{}, error) { return struct{}{}, u.Join(ctx, v.token) }, func(struct{}) {})
		}})
	}
	return append(keys, binding{"c", "copy", "copy the command", func() {
		u.copied = v.command()
		u.say("Sent to the terminal's clipboard. If yours has none, select the lines above.")
	}})
}

func (v *tokenView) draw(width, height int) []line {
	lines := append(message(plain, "Run this on the machine. It is shown only now.", width), "")
	// Each line ends as a shell continues one, so the command can be selected with the mouse.
	for rest := v.command(); rest != ""; {
		n := min(len(rest), width-1)
		text := rest[:n]
		rest = rest[n:]
		if rest != "" {
			text += `\`
		}
		lines = append(lines, accent.of(text))
	}
	lines = append(append(lines, message(faint, "To try it with no service and no sudo, use `bot shell` for `bot install`.", width)...), "")
	for _, name := range v.arrived[max(len(v.arrived)-max(height-len(lines)-1, 1), 0):] {
		arrival := green.of(" ✓ " + name + " has joined")
		if m := v.u.roster.byName[name]; m != nil && m.Status == fleet.BotOnline {
			arrival += plain.of(", and is online over "+m.Transport) + "  " + faint.of(m.Facts["platform"])
		}
		lines = append(lines, arrival)
	}
	if len(v.arrived) < v.token.Uses && time.Now().Before(v.token.Expires) {
		lines = append(lines, yellow.of(" ○ Waiting for a machine…"))
	}
	return lines
}
