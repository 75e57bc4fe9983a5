package hub_test

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
)

// askForPipe has ada ask for a pipe to bot a, and returns her end.
func (r *rig) askForPipe() *ht.Conn {
	r.Gateway.Raw(gateway.Route{Pattern: "POST /pipe", Need: gateway.Viewer}, func(w http.ResponseWriter, request *http.Request) error {
		return r.Hub.Splice(w, request, r.Registry.Bot("a"), "echo", []byte("params"))
	})
	return r.Dial("ada", "/pipe")
}

// pipePath returns where the bot has been asked to open its end.
func (r *rig) pipePath(bot *ht.Bot) string {
	r.t.Helper()
	asked := ht.Take[*wire.Pipe](bot.Stream)
	ht.Equal(r.t, "pipes asked for", len(asked), 1)
	ht.Equal(r.t, "the request", *asked[0], wire.Pipe{ID: asked[0].ID, Service: "echo", Params: []byte("params"), By: "ada", MayRead: true})
	return wire.PipesPath + asked[0].ID
}

func (r *rig) wantPassed(from, to *ht.Conn, text string) {
	r.t.Helper()
	_, err := io.WriteString(from, text)
	ht.Check(r.t, err)
	got := make([]byte, len(text))
	_, err = io.ReadFull(to, got)
	ht.Check(r.t, err)
	ht.Equal(r.t, "what came out", string(got), text)
}

func TestAPipeCarriesBytesBothWaysUntilEitherEndCloses(t *testing.T) {
	for _, closer := range []string{"the caller", "the bot"} {
		scenario(t, closer, func(r *rig) {
			bot := r.linked()
			near := r.askForPipe()
			path := r.pipePath(bot)
			far := r.Dial("a", path)
			r.wantPassed(near, far, "there")
			r.wantPassed(far, near, "and back")

			closing, other := near, far
			if closer == "the bot" {
				closing, other = far, near
			}
			ht.Check(r.t, closing.Close())
			_, err := other.Read(make([]byte, 1))
			ht.Equal(r.t, "what the other end reads", err, io.EOF)
			r.wantHeard("up")
			ht.Equal(r.t, "the status of opening it again", r.Dial("a", path).Status(), http.StatusNotFound)
		})
	}
}

func TestOnlyTheBotThatWasAskedCanOpenAPipe(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		bot := r.linked()
		r.askForPipe()
		path := r.pipePath(bot)
		ht.Equal(r.t, "another bot's status", r.Dial("b", path).Status(), http.StatusNotFound)
		ht.Equal(r.t, "its own status", r.Dial("a", path).Status(), http.StatusOK)
	})
}

func TestAPipeThatIsNotOpenedIsAnsweredAsOffline(t *testing.T) {
	for _, c := range []struct {
		name          string
		before, after func(*ht.Bot)
		wait          time.Duration
	}{
		{"the bot has long had no link", func(bot *ht.Bot) { bot.HangUp(); ht.Pass(time.Minute) }, func(*ht.Bot) {}, 0},
		{"its link has just ended", (*ht.Bot).HangUp, func(*ht.Bot) {}, 3 * time.Second},
		{"its link ends", func(*ht.Bot) {}, (*ht.Bot).HangUp, 3 * time.Second},
		{"it never opens the pipe", func(*ht.Bot) {}, func(*ht.Bot) {}, 20 * time.Second},
	} {
		scenario(t, c.name, func(r *rig) {
			bot := r.linked()
			c.before(bot)
			began := time.Now()
			near := r.askForPipe()
			ht.Pass(0)
			c.after(bot)
			ht.Equal(r.t, "the status", near.Status(), http.StatusServiceUnavailable)
			ht.Equal(r.t, "the wait in fake time", time.Since(began), c.wait)
		})
	}
}

func TestAPipeReachesABotThatIsBetweenTwoLinks(t *testing.T) {
	for _, c := range []struct {
		name          string
		before, after func(*ht.Bot)
	}{
		{"the first ended before it was asked for", (*ht.Bot).HangUp, func(*ht.Bot) {}},
		{"the request was lost with the first", func(*ht.Bot) {}, (*ht.Bot).HangUp},
	} {
		scenario(t, c.name, func(r *rig) {
			first := r.linked()
			c.before(first)
			near := r.askForPipe()
			ht.Pass(0)
			c.after(first)
			ht.Pass(time.Second)
			second := r.Link("a", ht.Hello(0, "first", "second"))
			far := r.Dial("a", r.pipePath(second))
			r.wantPassed(near, far, "there")
		})
	}
}
