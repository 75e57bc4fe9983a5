package runs

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
)

func TestARevokedSendersRunsAreCancelled(t *testing.T) {
	begin := func(r *rig) (batches, waiting *sent, bots map[string]*bot) {
		bots = map[string]*bot{"a": r.link("a"), "b": r.link("b")}
		batches = r.send("a,b", change(fleet.SendOptions{Batch: "1"}))
		bots["a"].got("action")
		return batches, r.send("c", queued(time.Hour)), bots
	}
	scenario(t, "at once, and only its own", func(r *rig) {
		batches, waiting, bots := begin(r)
		others := &sent{Send: &wire.Send{ID: fleet.NewRunID(), Target: "c", Action: "change", SendOptions: fleet.SendOptions{Queue: time.Hour}}}
		r.Open("bob", wire.SessionPath, wire.ToCaller).Send(others.Send)
		ht.Equal(r.t, "what is listed", r.service.senderRevoked("ada", "root"), []fleet.EndedWork{
			{Kind: "run", ID: batches.ID.String(), Outcome: "cancelling"},
			{Kind: "run", ID: waiting.ID.String(), Outcome: "cancelled"},
		})
		bots["a"].got("cancel")
		bots["a"].answer(batches, fleet.OK)
		bots["b"].got("")
		r.want(batches, "ok cancelled")
		r.want(waiting, "cancelled")
		r.want(others, "queued")
	})
	scenario(t, "at the next start, if the relay died first", func(r *rig) {
		batches, waiting, _ := begin(r)
		r.log.with(func() { r.log.revoked = "ada" })
		r.restart()
		r.link("a").got("cancel")
		r.link("c").got("")
		r.want(batches, "running cancelled")
		r.want(waiting, "cancelled")
	})
}

func TestAViewerSeesOnlyTheStatusOfWhatItCouldNotSend(t *testing.T) {
	const secret = "Bearer-X"
	for action, wantSeen := range map[string]bool{"change": false, "look": true} {
		scenario(t, action, func(r *rig) {
			call, a := r.running(withText(wire.Send{Action: action}, "header", secret))
			vic := r.Open("vic", wire.SessionPath, wire.ToCaller)
			vic.Send(&wire.Watch{ID: call.ID})
			a.Send(&wire.Result{ID: call.ID, Result: fleet.Result{
				Status: fleet.Failed, Stdout: secret, Stderr: secret, Error: secret, Output: []byte(`"` + secret + `"`),
			}})
			check := func(route, seen string) {
				r.t.Helper()
				ht.Equal(r.t, "the secret is in "+route, strings.Contains(seen, secret), wantSeen)
				ht.Equal(r.t, "the status is in "+route, strings.Contains(seen, "failed"), true)
			}
			for range 2 {
				var frames []byte
				for _, frame := range ht.Take[wire.Frame](vic) {
					frames = wire.Append(frames, frame)
				}
				check("a watch", string(frames))
				for _, path := range []string{"/v1/runs", "/v1/runs/" + call.ID.String()} {
					check(path, r.Request("vic", http.MethodGet, path, "").Body.String())
				}
				r.checkpoint()
				vic.Send(&wire.Watch{ID: call.ID})
			}
			retry := r.Request("vic", http.MethodPost, "/v1/runs/"+call.ID.String()+"/retry?detach=true", "")
			ht.Equal(r.t, "the retry is refused", retry.Code == http.StatusForbidden, !wantSeen)
		})
	}
}

func TestTheAuditIdentifiesHiddenInputWithoutGivingASecretAway(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		audited := func(name, text string) string {
			r.send("a", withText(queued(time.Hour), name, text))
			return r.audit.details[len(r.audit.details)-1]
		}
		bare := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
		script := strings.Repeat("echo hello\n", 10)
		ht.Equal(r.t, "a script", audited("stdin", script), "stdin=*** (stdin: 110 bytes, sha256:"+bare(script)+")")
		ht.Equal(r.t, "what is not hidden", audited("unit", "app"), "unit=app")

		for name, text := range map[string]string{"stdin": "hunter2", "token": script} {
			first := audited(name, text)
			if !strings.Contains(first, fmt.Sprintf("%s: %d bytes, hmac:", name, len(text))) || strings.Contains(first, bare(text)[:16]) {
				r.t.Fatalf("the audit has %s", first)
			}
			r.restart()
			ht.Equal(r.t, "the same text after a restart", audited(name, text), first)
			r.checkpoint()
			r.restart()
			ht.Equal(r.t, "and after a checkpoint", audited(name, text), first)
			ht.Equal(r.t, "another text is alike", audited(name, "X"+text[1:]) == first, false)
		}
	})
}
