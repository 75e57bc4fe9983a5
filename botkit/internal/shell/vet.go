package shell

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/service"
	"github.com/edgectl/edgectl/internal/supervision"
)

// vet refuses a staged executable that does not run here, is another version, or could not read the store or the policy.
func (s *shell) vet(ctx context.Context, version string) error {
	next, err := describe(ctx, Staged(s.Dir), s.Dir, s.Patience)
	if err != nil {
		return err
	}
	if !release.Same(next.Version, version) {
		return refusal{fmt.Errorf("it was published as %s, but the executable says that it is %q", version, fleet.Clip(next.Version, 80))}
	}
	beat, _ := s.bot.Load().latest()
	present := beat.Description
	if present.Format == 0 {
		present, _ = describe(ctx, s.executable(), s.Dir, s.Patience) // what is too broken to say must still be repaired
	}
	if next.Store < present.Store {
		return refusal{fmt.Errorf("%s reads the bot's store up to format %d, and the store has format %d", version, next.Store, present.Store)}
	}
	return s.vetPolicy(ctx)
}

// vetPolicy refuses a staged executable that could not read the policy as it is now.
func (s *shell) vetPolicy(ctx context.Context) error {
	objection, err := PolicyObjection(ctx, Staged(s.Dir), s.Dir)
	if objection != "" {
		return refusal{errors.New(objection)}
	}
	return err
}

// command returns a run of an executable that knows of the shell only what env tells it.
func command(ctx context.Context, path string, env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	// Only one process may rotate the service's log.
	cmd.Env = slices.Concat(os.Environ(), []string{"EDGECTL_TOKEN=", service.LogVariable + "="}, env)
	cmd.SysProcAttr, cmd.WaitDelay = tied(), time.Second
	return cmd
}

// describe asks an executable about itself, and about the policy of the bot in dir.
func describe(ctx context.Context, path, dir string, patience time.Duration) (d supervision.Description, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	printed, err := command(ctx, path, []string{supervision.DirVariable + "=" + dir}, "bot", "shell", "--"+supervision.DescribeFlag).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		said, _, _ := bytes.Cut(exit.Stderr, []byte("\n"))
		if ctx.Err() != nil {
			said = []byte("it hung")
		}
		return d, refusal{fmt.Errorf("it does not start on this machine (%w): %s", err, cmp.Or(fleet.Clip(string(said), 300), "it printed nothing"))}
	} else if errors.Is(err, syscall.ENOEXEC) || errors.Is(err, os.ErrNotExist) {
		return d, refusal{fmt.Errorf("it does not start on this machine: %w", err)}
	} else if err != nil {
		return d, err
	}
	for _, line := range slices.Backward(bytes.Split(printed, []byte("\n"))) {
		if json.Unmarshal(line, &d) == nil && d.Format != 0 {
			return d, nil
		}
	}
	return d, refusal{errors.New("the executable is not a bot: it is neither edgectl nor built on botkit's Main")}
}

// PolicyObjection says why the executable at path could not read the policy of the bot in dir, or returns "" if it could.
func PolicyObjection(ctx context.Context, path, dir string) (string, error) {
	d, err := describe(ctx, path, dir, defaultPatience)
	if err == nil && !d.ReadPolicy {
		d.PolicyError, err = tryPolicy(ctx, path, dir)
	}
	return d.Objection(), err
}

// tryPolicy returns what a bot of 0.1.0 finds wrong with the policy. That has no command to check one, but reads
// it at its start, just before it refuses a wrong --name. So it is started in a folder that has the policy and a key of no use.
func tryPolicy(ctx context.Context, path, dir string) (fault string, err error) {
	scratch := filepath.Join(dir, Folder, "policy-check")
	defer os.RemoveAll(scratch)
	if err := errors.Join(os.RemoveAll(scratch), os.MkdirAll(scratch, 0o700)); err != nil {
		return "", err
	}
	names := []string{policy.File, policy.EnvFile}
	for _, name := range names {
		text, err := os.ReadFile(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err.Error(), nil
		}
		if err := os.WriteFile(filepath.Join(scratch, name), text, 0o600); err != nil {
			return "", err
		}
	}
	stranger := &identity.Profile{Name: "policy-check", Key: identity.NewKey()}
	if err := stranger.Save(filepath.Join(scratch, identity.BotFile)); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, defaultPatience)
	defer cancel()
	// A custom bot that ignores --name finds its input closed, which tells it to stop.
	said, err := command(ctx, path, []string{supervision.Variable + "=1"}, "bot", "run", "--dir", scratch, "--name", "another").CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited || ctx.Err() != nil {
		return "", err
	}
	for _, name := range names {
		if _, rest, found := strings.Cut(string(said), filepath.Join(scratch, name)); found {
			rest, _, _ = strings.Cut(rest, "\n")
			return filepath.Join(dir, name) + rest, nil
		}
	}
	return "", nil
}
