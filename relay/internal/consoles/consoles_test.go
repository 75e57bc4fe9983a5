//go:build unix

package consoles_test

import (
	"bytes"
	"fmt"
	"io"
	"os/user"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// ownAccount is the only one that a bot in a test is sure to be able to offer.
func ownAccount(t *testing.T) string {
	t.Helper()
	own, err := user.Current()
	tf.Check(t, err)
	return own.Username
}

func addConsoleBot(t *testing.T, f *tf.Fleet, name string) *tf.Bot {
	t.Helper()
	return f.AddBot(tf.BotSpec{Name: name, Policy: fmt.Sprintf("allow: {console: [%q]}", ownAccount(t))})
}

func script(text string) fleet.ConsoleRequest {
	return fleet.ConsoleRequest{Argv: []string{"sh", "-c", text}}
}

func recording(t *testing.T, c *client.Client, id string) string {
	t.Helper()
	body, err := c.Recording(t.Context(), id)
	tf.Check(t, err)
	defer body.Close()
	text, err := io.ReadAll(body)
	tf.Check(t, err)
	return string(text)
}

func TestAPlainConsoleIsATwoWayPipeWithAnExitCodeAndARecording(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		addConsoleBot(t, f, "a")
		started, err := f.StartConsole(t.Context(), "a", script("cat; echo oops >&2; exit 7"))
		tf.Check(t, err)
		input := strings.Repeat("grüße\n", 500_000)
		var out, errs bytes.Buffer
		code, err := f.AttachConsole(t.Context(), started.ID, client.Attachment{In: strings.NewReader(input), Out: &out, Err: &errs})
		if err != nil || code != 7 || out.String() != input || errs.String() != "oops\n" {
			t.Fatalf("got code %d, %v, %d bytes of %d, and %q", code, err, out.Len(), len(input), errs.String())
		}
		ended, err := f.Console(t.Context(), started.ID)
		if err != nil || ended.Ended == nil || *ended.ExitCode != 7 || ended.User != ownAccount(t) || ended.By != "admin" {
			t.Errorf("got %+v, %v", ended, err)
		}
		if cast := recording(t, f.Client, started.ID); strings.Count(cast, "ü") != 500_000 || !strings.Contains(cast, "oops") {
			t.Errorf("the recording begins %.300s", cast)
		}
	})
}
