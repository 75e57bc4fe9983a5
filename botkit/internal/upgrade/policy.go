package upgrade

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/internal/shell"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/supervision"
)

func description(version string) supervision.Description {
	return supervision.Description{Format: supervision.Format, Version: version, Store: executor.StoreFormat}
}

// Describe returns what an executable of this version tells a shell about itself, and about the policy if the shell asks.
//
// A shell of 0.1.0 does not ask, and refuses a staged executable only if that fails. So
// one that finds itself staged, and cannot read the policy, says why and exits.
func Describe(version string) supervision.Description {
	d := description(version)
	dir := os.Getenv(supervision.DirVariable)
	asked := dir != ""
	if !asked {
		own, _ := os.Executable()
		dir = filepath.Dir(filepath.Dir(own))
		if own != shell.Staged(dir) {
			return d
		}
	}
	d.ReadPolicy = true
	if _, err := policy.Load(dir); err != nil {
		d.PolicyError = err.Error()
	}
	if !asked && d.PolicyError != "" {
		fmt.Fprintln(os.Stderr, d.Objection())
		os.Exit(1)
	}
	return d
}

// veto stands in for the check of the policy that a shell of 0.1.0 does not make. That shell
// asks its bot to quiesce just before a swap, and swaps only if the answer has no hold.
type veto struct {
	dir string
	// reason stands for as long as the order and the policy are those of about.
	reason, about string
}

func (v *veto) subject(notice string) string {
	return notice + release.DigestOf(filepath.Join(v.dir, policy.File)) + release.DigestOf(filepath.Join(v.dir, policy.EnvFile))
}

// examine asks the staged executable, if there is one, whether it could read the policy.
func (v *veto) examine(ctx context.Context, notice string) {
	v.reason, v.about = "", v.subject(notice)
	if _, err := os.Stat(shell.Staged(v.dir)); err == nil {
		v.reason, _ = shell.PolicyObjection(ctx, shell.Staged(v.dir), v.dir) // if it cannot be asked, its probation decides
	}
}

// hold returns why the staged executable must not be swapped in, if it must not.
func (v *veto) hold(notice string) string {
	if v.reason != "" && v.subject(notice) != v.about {
		v.reason = ""
	}
	return v.reason
}
