package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay"
)

func (a *App) relayBackupCommand() *cobra.Command {
	return &cobra.Command{
		Use: "backup FILE", Short: "Save all that a running relay stores, as of one moment",
		Long: `Save all that the relay or its cluster stores, while it goes on serving. It takes an admin whose role is not narrowed.
FILE appears, or is replaced, only once it is whole. With - it is standard output.

The file holds the key of the fleet's authority and is not encrypted, so keep it as you would the relay's disk.
The lake's files are not in it.`,
		Example: `  edgectl relay backup fleet.backup
  edgectl relay backup - | age -R admins.txt > fleet.backup.age`,
		Args: takes(1, 1), RunE: a.remote(a.backup),
	}
}

// tally counts what is written, for a line of progress.
type tally struct{ atomic.Int64 }

func (t *tally) Write(p []byte) (int, error) {
	t.Add(int64(len(p)))
	return len(p), nil
}

func (a *App) backup(ctx context.Context, c *client.Client, args []string) (err error) {
	saved := struct {
		File  string `json:"file"`
		Bytes int64  `json:"bytes"`
		*fleet.Backup
	}{File: args[0]}
	var size tally
	save := func(w io.Writer) (err error) {
		defer a.Screen.Progress(func() string { return "Saving the backup: " + phrase.Size(size.Load()) })()
		saved.Backup, err = c.Backup(ctx, io.MultiWriter(w, &size))
		return err
	}
	info, _ := os.Stat(saved.File) // writing it says what is wrong
	switch {
	case saved.File == "-" && (a.Screen.Out.Terminal() || a.json()):
		return fleet.Invalid("with - the backup itself is the output").WithHint("send it to a file or a pipe, with no -o json")
	case saved.File == "-":
		return save(a.Screen.Out)
	case info != nil && !info.Mode().IsRegular():
		return fleet.Invalid("%s is not a plain file", saved.File).WithHint("name the file to make, or - for standard output")
	}
	if err := disk.WriteWith(saved.File, 0o600, save); err != nil {
		return err
	}
	saved.Bytes = size.Load()
	return show(a, saved, func() {
		a.Screen.Out.Linef("Saved %s (%s), as of %s.", saved.File, phrase.Size(saved.Bytes), phrase.Time(saved.Taken))
		a.Screen.Notef("It holds the key of the fleet's authority, so keep it secret.")
		if saved.Lake != "" {
			a.Screen.Notef("The lake is not in it. To keep that too, copy %s now.", saved.Lake)
		}
	})
}

func (a *App) relayRestoreCommand() *cobra.Command {
	var config relay.Config
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Put a backup in an empty folder, or on an empty NATS cluster",
		Long: `Put a backup in an empty --data folder or, with --nats, on a cluster that holds no fleet. Then start the relay.
Nothing is written unless the file is whole, and a restore that is cut short is never served and can be run again.

Bots and operators keep their identities. Runs, jobs and rollouts that were pending are held, and tokens are void.
The relay is held too, until you run "edgectl relay resume" with the admin's context that this makes.
Stop the relay that the backup came from, if it still runs.`,
		Example: `  edgectl relay restore fleet.backup --data /var/lib/edgectl/relay
  edgectl relay restore fleet.backup --nats nats://nats-1:4222,nats://nats-2:4222`,
		Args: takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.restore(cmd.Context(), args[0], config) },
	}
	dataFlag(cmd, &config.Data)
	natsFlags(cmd, &config.NATS)
	return cmd
}

func (a *App) restore(ctx context.Context, path string, config relay.Config) error {
	if info, err := os.Stat(path); path == "-" || err == nil && !info.Mode().IsRegular() {
		return fleet.Invalid("%s is not a plain file", path).WithHint("a backup is checked before it is restored, so it must be in a file")
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	config.Log = slog.New(slog.NewTextHandler(a.Screen.Err, nil))
	if config.Operator, err = contexts.Open(a.Config); err != nil {
		return err
	}
	stop := a.Screen.Progress(func() string { return "Restoring " + path })
	restored, err := relay.Restore(ctx, file, config)
	stop()
	if err != nil {
		return err
	}
	where, serve := config.Data, "--data "+config.Data
	if config.NATS.URL != "" {
		where, _ = config.NATS.Servers() // the flag has been checked
		serve = "--nats URL, on each machine"
	}
	return show(a, restored, func() {
		a.Screen.Out.Linef("Restored the backup of %s to %s.", phrase.Time(restored.Backup.Taken), where)
		backup := &restored.Backup
		a.Screen.Out.Linef("- People and keys that were given access after %s need it again. Bots ask by themselves.", backup.Taken.Format(time.RFC3339))
		if backup.Lake != "" {
			a.Screen.Out.Linef("- The lake is not in the backup. Give --lake %s, or a copy of it. If it is lost, run `edgectl lake adopt`.",
				backup.Lake)
			a.Screen.Out.Linef("  Until then the relay takes no records, and does not resume.")
		}
		a.Screen.Out.Linef("- Bots dial %s, so have one of those lead here.", strings.Join(backup.Addresses, ", "))
		a.printRecovered(&restored.Recovered, serve)
	})
}

// printRecovered says what the operator has to do after a restore or a repair. serve has the flags that start the relay.
func (a *App) printRecovered(r *fleet.Recovered, serve string) {
	var notes []string
	if r.Tokens > 0 {
		notes = append(notes, fmt.Sprintf("Void: %s. `edgectl enroll` and `edgectl access invite` make new ones.", phrase.Count(r.Tokens, "token")))
	}
	for _, held := range []struct {
		noun, next string
		ids        []string
	}{
		{"run", "The status is unknown, and nothing is sent again: see `edgectl runs show ID`, check, and send afresh.", r.Runs},
		{"job", "The status is unknown: check, and go on with `edgectl jobs run NAME --resume`.", r.Jobs},
		{"rollout", "It is paused: go on with `edgectl rollouts resume ID`, or abort it.", r.Rollouts},
	} {
		if len(held.ids) > 0 {
			notes = append(notes, fmt.Sprintf("Held: %s (%s). %s", phrase.Count(len(held.ids), held.noun), phrase.Names(held.ids, 10), held.next))
		}
	}
	for _, note := range notes {
		a.Screen.Out.Linef("- %s", note)
	}
	a.Screen.Out.Linef("The relay is held: it sends its bots nothing, deletes nothing, and serves only the context %s, which is now current. Next:", r.Context)
	a.Screen.Out.Linef("  edgectl relay serve %s", serve)
	a.Screen.Out.Linef("  edgectl relay resume")
}
