package demo

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/supervision"
)

// The versions that are published, oldest first.
const firstVersion, faultyVersion, nextVersion = "1.0.0", "1.1.0-faulty", "1.1.0"

const (
	// Probation keeps a rollout short enough to watch.
	Probation = 3 * time.Second
	// maxShells is how many bots are processes of their own. The rest share this one, and cannot be upgraded.
	maxShells = 40
	// kiosk is switched off, if there are four or more bots.
	kiosk = "kiosk-1"
)

// StartShops returns a fleet that has something going on, and releases to upgrade to. The caller closes it.
func StartShops(ctx context.Context, bots int, version string) (*Fleet, error) {
	return start(ctx, version, func(f *Fleet) error {
		f.Welcome = "These are real bots on this machine. Press a to mark them all, then s to send, t to tail or u to upgrade. e enrols another, and 6 deploys."
		if err := f.publish(ctx); err != nil {
			return err
		}
		if err := f.addShops(ctx, bots); err != nil {
			return err
		}
		if err := f.settle(ctx); err != nil {
			return err
		}
		if _, err := f.Deploy(ctx, false); err != nil {
			return err
		}
		_, err := f.Client.Start(ctx, client.Request{Target: "all", Action: "count-stock"})
		if _, there := f.bots[kiosk]; there && err == nil {
			err = f.StopBot(ctx, kiosk)
		}
		return err
	})
}

// publish signs and publishes the versions. Each is a script that runs this program
// as that version, so an upgrade is real but has only a line to download.
func (f *Fleet) publish(ctx context.Context) error {
	if _, err := f.Client.MakeReleaseKey(ctx, client.KeyFile{}, false); err != nil {
		return err
	}
	for _, version := range []string{firstVersion, faultyVersion, nextVersion} {
		path := filepath.Join(f.dir, "releases", version)
		if err := writeRelease(path, version); err != nil {
			return err
		}
		if version == firstVersion && exec.CommandContext(ctx, path, "bot", "shell", "--"+supervision.DescribeFlag).Run() != nil {
			f.Welcome = "These are real bots on this machine. Press a to mark them all, then s to send or t to tail. e enrols another. " +
				"The demo's upgrades need a temporary folder from which sh scripts can run."
			return ctx.Err()
		}
		if _, err := f.Client.PublishLauncher(ctx, version, path); err != nil {
			return err
		}
	}
	f.shells = maxShells
	return nil
}

func writeRelease(path, version string) error {
	self, err := os.Executable()
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return err
	}
	script := fmt.Sprintf("#!/bin/sh\nexec '%s' demo %s %s \"$@\"\n", strings.ReplaceAll(self, "'", `'\''`), MachineCommand, version)
	return os.WriteFile(path, []byte(script), 0o700)
}

func (f *Fleet) addShops(ctx context.Context, bots int) error {
	for i := range bots {
		name := fmt.Sprintf("shop-%d", i+1)
		if i > 0 && i == bots-1 {
			name = depot
		} else if i > 1 && i == bots-2 {
			name = kiosk
		}
		role, _, _ := strings.Cut(name, "-")
		token, err := f.Client.Enroll(ctx, fleet.TokenRequest{Name: name, Labels: fleet.Labels{"role": role, "region": []string{"eu", "us", "ap"}[i%3]}})
		if err == nil {
			err = f.Join(ctx, token)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Join enrols a new machine with a token, and starts it.
func (f *Fleet) Join(ctx context.Context, token *fleet.Token) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	n := len(f.bots)
	if n >= 2*MaxBots {
		return fleet.Conflict("the demo has no more machines")
	}
	name := cmp.Or(token.Name, fmt.Sprintf("machine-%d", n+1))
	dir := filepath.Join(f.dir, "bots", name)
	bot := shopBot(dir, firstVersion)
	bot.Token, bot.Name, bot.Transport, bot.AllowExec = token.Token, name, transportOf(n), new(name != depot)
	bot.AllowConsole = consoleAccounts(name)
	if err := allowTill(bot); err != nil {
		return err
	}
	if _, err := bot.Enroll(ctx); err != nil {
		return err
	}
	run := shopBot(dir, firstVersion).Run
	if n < f.shells {
		if err := writeRelease(supervision.Executable(dir), firstVersion); err != nil {
			return err
		}
		run = shopBot(dir, firstVersion).Shell
	}
	f.bots[name] = &member{running: f.start(name, run)}
	return nil
}
