// Trialbot is a small custom bot for tests of upgrades. It is built once: its version, and the way
// in which it is broken, are the last line of its executable, or $TRIALBOT for a script that starts it.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/internal/supervision"
)

func main() {
	version, fault, _ := strings.Cut(label(), " ")
	bot := &botkit.Bot{Version: version, Log: fuse(os.Getenv("TRIALBOT_DIE_AT")), Actions: []botkit.Action{
		botkit.NewAction(botkit.Spec{Name: "note"}, func(ctx context.Context, _ *botkit.Call, n note) (string, error) { return version, n.write(ctx) }),
		botkit.NewAction(botkit.Spec{Name: "health", ReadOnly: true}, func(context.Context, *botkit.Call, struct{}) (string, error) {
			if fault == "unwell" {
				return "", errors.New("the till does not answer")
			}
			return "well", nil
		}),
	}}
	describing := slices.Contains(os.Args, "--"+supervision.DescribeFlag)
	switch {
	case fault == "stillborn", fault == "crash" && !describing:
		panic("broken on purpose")
	case fault == "old-store" && describing:
		fmt.Printf(`{"format": 1, "version": %q, "store": 0}`, version)
		return
	case describing:
	case fault == "no-shell" && slices.Contains(os.Args, "shell"):
		os.Exit(2)
	case fault == "dying-shell":
		bot.Log = fuse("msg=started")
	case fault == "hang":
		time.Sleep(time.Hour)
	case fault == "unlinked":
		beatWithNoLink(version)
	case fault == "crash-later":
		bot.Parts = append(bot.Parts, crashLater)
	}
	bot.Main()
}

func label() string {
	if text := os.Getenv("TRIALBOT"); text != "" {
		return text
	}
	self, _ := os.Executable() // with no label, the test fails on the version
	data, _ := os.ReadFile(self)
	return string(data[bytes.LastIndexByte(data, '\n')+1:])
}

// beatWithNoLink is alive to its shell, and never dials.
func beatWithNoLink(version string) {
	go func() {
		for ; ; time.Sleep(time.Second) {
			fmt.Printf(supervision.BeatPrefix+`{"format": 1, "version": %q, "store": 1, "quiet": "retire"}`+"\n", version)
		}
	}()
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

func crashLater(h *host.Host) (func(context.Context), error) {
	return func(ctx context.Context) {
		if _, err := h.Linked(ctx); err == nil {
			time.Sleep(2 * time.Second)
			panic("broken later on purpose")
		}
	}, nil
}

// note adds a line to a file, and then waits until there is a file named by Until.
type note struct {
	File  string `json:"file"`
	Line  string `json:"line"`
	Until string `json:"until,omitempty"`
}

func (n note) write(ctx context.Context) error {
	f, err := os.OpenFile(n.File, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = fmt.Fprintln(f, n.Line)
	for err == nil {
		time.Sleep(20 * time.Millisecond)
		if _, absent := os.Stat(n.Until); absent == nil || n.Until == "" {
			return nil
		}
		err = ctx.Err()
	}
	return err
}

// fuse is a log that kills its process at the shell's line that has this text. A shell logs each step before it goes on.
type fuse string

func (f fuse) Write(line []byte) (int, error) {
	if f != "" && bytes.Contains(line, []byte(f)) && bytes.Contains(line, []byte("from=shell")) {
		self, _ := os.FindProcess(os.Getpid()) // it is there
		_ = self.Kill()
		select {}
	}
	return os.Stderr.Write(line)
}
