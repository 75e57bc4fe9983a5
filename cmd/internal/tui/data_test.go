//go:build unix

package tui_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestTheDataViewShowsStreamsTheirRecordsAndWhatFails(t *testing.T) {
	t.Parallel()
	f, dir := testfleet.Start(t, testfleet.Connectors(file.Kind())), t.TempDir()
	f.AddBot(testfleet.BotSpec{Name: "open", Policy: fmt.Sprintf("allow: {read: [%q]}", dir), Parts: f.Collecting()})
	f.AddBot(testfleet.BotSpec{Name: "strict", Parts: f.Collecting()})
	x := open(f)
	x.Press("4")
	x.See("Nothing is collected yet")

	log := testfleet.Write(t, filepath.Join(dir, "app.log"), "{\"sold\":\"tea\"}\nnot \x1b[5mJSON\n{\"sold\":\"\u009b5m\"}\n")
	f.MustApply(fmt.Sprintf("collectors: {log: {bots: all, stream: app, file: {path: %q, format: json}}}", log))
	x.Press("/app", enter)
	x.See(`app +2 +[\d.]+/s .* 1 +1/2 ! 1 problem`, "log: refused on strict", "kept for 7d")
	appendTo(t, log, "{\"sold\":\"rice\"}\n")
	x.See(`app +3 `)
	x.Press(enter)
	x.See("Latest of app", `open \{"sold":"tea"\}`, "rice")
	x.Press(esc)
	x.See("dead letters")
	x.Press("d")
	x.See("Dead letters of app", "not valid JSON")
	if strings.Contains(x.Written(), "\x1b[5m") || strings.Contains(x.Written(), "\u009b") {
		t.Error("a record's control characters reached the terminal")
	}
}
