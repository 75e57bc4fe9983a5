package shell

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/supervision"
)

func (s *shell) verify(order *release.Order, rotations []fleet.Signed) (manifest *release.Manifest, file fleet.ReleaseFile, err error) {
	key, err := release.Trusted(s.Dir, rotations)
	if _, keyless := errors.AsType[*fleet.Problem](err); err != nil && !keyless {
		return nil, file, err
	}
	if err == nil {
		manifest, err = release.Verify(order.Release, release.KindRelease, key)
	}
	if err == nil {
		file, err = manifest.Executable(release.Platform)
	}
	if err == nil && release.Below(manifest.Version, s.state.Floor) {
		err = fmt.Errorf("%s is below %s, the lowest version that an earlier release allows", manifest.Version, s.state.Floor)
	}
	if err != nil {
		return nil, file, refusal{err}
	}
	return manifest, file, nil
}

func (s *shell) download(ctx context.Context, order *release.Order, file fleet.ReleaseFile) error {
	if err := s.proceed(ctx, order, fleet.UpgradeDownloading); err != nil {
		return err
	}
	d := &release.Download{Relay: s.relay, File: file, Work: filepath.Join(s.Dir, Folder, "download"), Base: s.executable()}
	count := func() {
		if fetched := d.Fetched.Load(); fetched > 0 {
			s.state.Report.Fetched, s.state.Report.Delta = fetched, d.Delta.Load()
		}
	}
	fetching, stop := context.WithCancelCause(ctx)
	reporting, finish := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for await.Sleep(reporting, progressGap) == nil {
			count()
			if err := s.proceed(ctx, order, fleet.UpgradeDownloading); errors.Is(err, errWithdrawn) {
				stop(err)
			}
		}
	})
	err := d.To(fetching, s.staged(), 0o755)
	finish()
	reporter.Wait()
	count()
	stop(err)
	if errors.Is(err, release.ErrMismatch) {
		return refusal{err}
	} else if err != nil {
		return fmt.Errorf("the download stopped, and will be resumed: %w", context.Cause(fetching))
	}
	return nil
}

// vet refuses a staged executable that does not run here, is another version, or could not read the store.
func (s *shell) vet(ctx context.Context, version string) error {
	next, err := s.describe(ctx, s.staged())
	if err != nil {
		return err
	}
	if !release.Same(next.Version, version) {
		return refusal{fmt.Errorf("it was published as %s, but the executable says that it is %q", version, fleet.Clip(next.Version, 80))}
	}
	beat, _ := s.bot.Load().latest()
	present := beat.Description
	if present.Format == 0 {
		present, _ = s.describe(ctx, s.executable()) // what is too broken to say must still be repaired
	}
	if next.Store < present.Store {
		return refusal{fmt.Errorf("%s reads the bot's store up to format %d, and the store has format %d", version, next.Store, present.Store)}
	}
	return nil
}

func (s *shell) describe(ctx context.Context, path string) (d supervision.Description, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "bot", "shell", "--"+supervision.DescribeFlag)
	cmd.SysProcAttr, cmd.WaitDelay = tied(), time.Second
	printed, err := cmd.Output()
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
