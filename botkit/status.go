package botkit

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/traffic"
	"github.com/edgectl/edgectl/internal/transport"
)

const (
	statusFile   = "status.json"
	statusFormat = 1
)

// The states of a bot, as its own machine sees them.
const (
	StateLinked     = "linked"
	StateConnecting = "connecting"
	StateRefused    = "refused"
	StateStopped    = "stopped"
)

// Status is how a bot on this machine is doing.
type Status struct {
	Name      string    `json:"name"`
	State     string    `json:"state"`
	Version   string    `json:"version"`
	Transport string    `json:"transport"`
	Relay     []string  `json:"relay"`
	PID       int       `json:"pid"`
	Since     time.Time `json:"since,omitzero"`
	Error     string    `json:"error"`
	Key       string    `json:"key"`
	Warnings  []string  `json:"warnings"`
	// Network is that of the policy in force, and Traffic the count as it was last saved.
	Network *fleet.Network `json:"network,omitempty"`
	Traffic *fleet.Traffic `json:"traffic,omitempty"`
}

// savedStatus is what a running bot leaves in its folder each time its state changes.
type savedStatus struct {
	Format int `json:"format"`
	Status
}

// ReadStatus returns the status of the bot whose folder is dir, running or not.
func ReadStatus(dir string) (*Status, error) {
	b := &Bot{Dir: dir}
	profile, err := b.loadProfile()
	if err != nil {
		return nil, err
	}
	running, err := disk.Held(b.dir())
	if err != nil {
		return nil, err
	}
	path := filepath.Join(b.dir(), statusFile)
	saved, err := disk.ReadJSON[savedStatus](path, statusFormat)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, disk.ErrDamaged) {
		saved = &savedStatus{Status: Status{State: StateConnecting}}
	} else if err != nil {
		return nil, err
	}
	s := &saved.Status
	if !running {
		*s = Status{State: StateStopped, Version: s.Version}
	} else if s.State == StateStopped {
		s.State = StateConnecting
	}
	s.Name, s.Key, s.Relay = profile.Name, profile.Key.Fingerprint().Short(), slices.Concat(profile.Relay.Direct, profile.Relay.Tunnel)
	s.Warnings = append([]string{}, s.Warnings...)
	s.Traffic = traffic.Read(b.dir(), time.Now())
	if source, err := policy.Open(b.dir()); err == nil {
		s.Network = new(source.Network())
	}
	if _, err := policy.Load(b.dir()); err != nil && !running {
		s.Warnings = append(s.Warnings, err.Error())
	}
	if running && onReadOnlyDisk(path) {
		s.Warnings = append(s.Warnings, "its disk is read-only, so this may be out of date; `edgectl bots` is not")
	}
	return s, nil
}

func onReadOnlyDisk(path string) bool {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err == nil {
		_ = f.Close()
	}
	return errors.Is(err, syscall.EROFS)
}

// writeStatus returns an error unless the file could be replaced. A full disk
// has no room for a second file, but the one that is there can be overwritten.
func writeStatus(dir string, status *savedStatus) error {
	path := filepath.Join(dir, statusFile)
	err := disk.WriteCheckedJSON(path, status)
	if err == nil {
		return nil
	}
	if f, cause := os.OpenFile(path, os.O_WRONLY, 0); cause == nil {
		text, _ := json.Marshal(status) // it is plain data
		if _, cause := f.Write(text); cause == nil {
			_ = f.Truncate(int64(len(text)))
		}
		_ = f.Close()
	}
	return err
}

// hasRun reports whether a bot has run in dir before.
func hasRun(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, statusFile))
	return err == nil
}

// Doctor tries each way to the relay, and says why any fails. It changes nothing,
// so with a Token it can be run before the bot is enrolled.
func (b *Bot) Doctor(ctx context.Context) ([]transport.Check, error) {
	profile, err := b.loadProfile()
	if b.Token != "" {
		var token *identity.Token
		if token, err = b.token(); err == nil {
			profile = &identity.Profile{Relay: token.Relay, CA: token.CA, Key: identity.NewKey()}
		}
	}
	if err != nil {
		return nil, err
	}
	profile.Route = profile.With(b.route())
	dialer, err := profile.Dialer(b.userAgent(profile.Name))
	if err != nil {
		return nil, err
	}
	return dialer.Diagnose(ctx, profile.Relay), nil
}
