package shell

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/traffic"
	"github.com/edgectl/edgectl/internal/transfer"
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
	d := &transfer.Download{Relay: s.relay, File: file.Content(), Work: filepath.Join(s.Dir, Folder, "download"), Base: s.executable()}
	d.Fetched.Store(s.state.Report.Fetched) // by earlier attempts at this order
	count := func() {
		if fetched := d.Fetched.Load(); fetched > s.state.Report.Fetched {
			s.state.Report.Fetched, s.state.Report.Delta = fetched, d.Delta.Load()
		}
	}
	defer func() { s.traffic.Save(time.Now()) }()
	rate := networkOf(s.Dir).Rate
	if rate > 0 {
		giveBack, err := traffic.ClaimShellShare(s.Dir)
		if err != nil {
			return err
		}
		defer giveBack()
	}
	fetching, stop := context.WithCancelCause(ctx)
	reporting, finish := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for await.Sleep(reporting, progressGap) == nil {
			count()
			s.traffic.SaveIfDue(time.Now())
			if networkOf(s.Dir).Rate != rate {
				stop(errors.New("network.rate has changed"))
			}
			if err := s.proceed(ctx, order, fleet.UpgradeDownloading); errors.Is(err, errWithdrawn) {
				stop(err)
			}
		}
	})
	err := d.To(fetching, Staged(s.Dir), 0o755)
	finish()
	reporter.Wait()
	count()
	stop(err)
	if errors.Is(err, transfer.ErrMismatch) {
		return refusal{err}
	} else if err != nil {
		return fmt.Errorf("the download stopped, and will be resumed: %w", context.Cause(fetching))
	}
	return nil
}
