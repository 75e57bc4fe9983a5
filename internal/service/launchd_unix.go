//go:build unix

package service

import (
	"context"
	"errors"
	"html"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
)

type launchd struct {
	definition
	domain string
}

func newLaunchd(spec Spec) (*launchd, error) {
	dir, domain := "/Library/LaunchDaemons", "system"
	if spec.User {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, err
		}
		dir, domain = filepath.Join(home, "Library/LaunchAgents"), "gui/"+strconv.Itoa(os.Getuid())
	}
	return &launchd{definition{spec, filepath.Join(dir, spec.Name+".plist"), "launchd.plist", 0o644, html.EscapeString}, domain}, nil
}

func (l *launchd) about() About {
	about := About{Manager: "launchd", Account: account(), File: l.path}
	if l.User {
		about.Warning = "it runs only while you are logged in"
	}
	return about
}

func (l *launchd) target() string { return l.domain + "/" + l.Name }
func (l *launchd) loaded() bool   { return run("launchctl", "print", l.target()) == nil }

func (l *launchd) check([]string, bool) error    { return nil }
func (l *launchd) define(command []string) error { return l.write(command) }
func (l *launchd) remove() error                 { return removeFile(l.path) }

func (l *launchd) start() error {
	if l.loaded() {
		return nil
	}
	if err := run("launchctl", "enable", l.target()); err != nil {
		return err
	}
	return run("launchctl", "bootstrap", l.domain, l.path)
}

func (l *launchd) stop() error {
	if !l.loaded() {
		return nil
	}
	// bootout returns, at times with an error, while the program is still stopping.
	said := run("launchctl", "bootout", l.target())
	_, err := backoff.Retry(context.Background(), func() (struct{}, error) {
		if l.loaded() {
			return struct{}{}, errors.Join(errors.New(l.Name+" did not stop"), said)
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(time.Second/4)), backoff.WithMaxElapsedTime(stopWait+restartWait))
	return err
}

func (l *launchd) runs(pid int) bool {
	said, _ := output("launchctl", "print", l.target()) // after an error it is empty
	return strings.Contains(said, "\tpid = "+strconv.Itoa(pid)+"\n")
}

// keepDaemons has nothing to do: launchd ends only the job's own process group, and each command has another.
func (l *launchd) keepDaemons() error { return nil }
