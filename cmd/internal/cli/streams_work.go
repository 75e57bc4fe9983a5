package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/process"
)

// reasonSize is how much of the end of a command's standard error says why it failed.
const reasonSize = 1 << 10

type workOptions struct {
	client.WorkOptions
	timeout time.Duration
	argv    []string
}

func (a *App) workCommand() *cobra.Command {
	o := &workOptions{timeout: fleet.ChangeTimeout}
	cmd := &cobra.Command{
		Use: "work STREAM --group G -- ARGV...", Short: "Run a command for each record, sharing them with the group's other workers",
		Long: `Run a command for each record, sharing them with the group's other workers.

The command gets one record on standard input, and exit 0 acknowledges it. Any other end
is tried again after a back-off, and at last becomes a dead letter. What the command prints
is the reply to a request. $EDGECTL_SEQ and $EDGECTL_ATTEMPT say which record and try it is.

Records wait while a group has no worker. After a crash a record may be run again.`,
		Example: "  edgectl streams work orders --group billing --concurrency 4 -- ./bill.sh",
		Args: func(cmd *cobra.Command, args []string) error {
			args, o.argv = splitAtDash(cmd, args)
			if len(args) > 0 && len(o.argv) == 0 {
				return misuse(cmd, "the command to run must follow --")
			} else if len(args) == 1 && o.Group == "" {
				return fleet.Invalid("--group is missing").WithHint("name the workers that share the records, as in --group billing")
			}
			return takes(1, 1)(cmd, args)
		},
		ValidArgsFunction: first(a.completeStreamNames),
		RunE:              a.remote(func(ctx context.Context, c *client.Client, args []string) error { return a.work(ctx, c, args[0], o) }),
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Group, "group", "", "the `NAME` of the workers that share the records")
	flags.Var(value(&o.Concurrency, between(1, fleet.MaxConcurrency)), "concurrency", "work on `N` records at once (default 1)")
	flags.Var(value(&o.MaxAttempts, between(1, fleet.MaxAttempts)), "max-attempts", "give up on a record after `N` tries (default 5)")
	flags.Var(value(&o.Backoff, positiveDuration), "backoff", "wait this `DURATION` before the second try, and twice as long each time (default 1s)")
	flags.Var(value(&o.timeout, positiveDuration), "timeout", "end a try after this `DURATION` (default 1h)")
	flags.Var(value(&o.Drain, positiveDuration), "drain", "on Ctrl-C, give running commands this `DURATION` to finish (default 30s)")
	flags.BoolVar(&o.FromEnd, "from-end", false, "if the group is new, skip the records that the stream already holds")
	return cmd
}

func (a *App) work(ctx context.Context, c *client.Client, stream string, o *workOptions) error {
	// A slip in the command's name must not turn a whole backlog into dead letters.
	if _, err := exec.LookPath(o.argv[0]); err != nil {
		return fleet.Invalid("%s", strings.TrimPrefix(err.Error(), "exec: "))
	}
	scratch, err := os.MkdirTemp("", "edgectl-work-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	defer context.AfterFunc(ctx, func() { a.Screen.Notef("Stopping once the running commands have finished.") })()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	o.OnLink = func(lost error) {
		if lost != nil {
			a.Screen.Notef("Lost the relay. Trying again; no record will be skipped.")
		} else {
			a.Screen.Notef("Working on %s in the group %s. Ctrl-C stops.", stream, o.Group)
		}
	}
	err = c.Work(ctx, stream, o.WorkOptions, func(handling context.Context, task *client.Task) ([]byte, error) {
		reply, err := a.runTask(handling, scratch, o, task)
		if _, unstarted := errors.AsType[*process.StartError](err); unstarted || a.Screen.Out.Failure() != nil {
			stop(fmt.Errorf("cannot run %s: %w", o.argv[0], err)) // the fault is this worker's, so the record goes back
		} else if err != nil && ctx.Err() == nil {
			cause, _, _ := strings.Cut(err.Error(), ": ") // the rest is on standard error already
			a.Screen.Notef("Record %d failed, in attempt %d of %d: %s", task.Record.Seq, task.Attempt, cmp.Or(o.MaxAttempts, fleet.DefaultAttempts), cause)
		}
		return reply, err
	})
	return cmp.Or(context.Cause(ctx), err)
}

func (a *App) runTask(ctx context.Context, scratch string, o *workOptions, task *client.Task) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	reply, reason := &tailBuffer{limit: fleet.MaxStdout + 1}, &tailBuffer{limit: reasonSize}
	stdout, stderr := a.Screen.Out.Remote(), a.Screen.Err.Remote()
	defer stdout.Close()
	defer stderr.Close()
	command := process.Command{
		Argv: o.argv, Dir: ".", Stdin: append(task.Record.AppendJSON(nil), '\n'),
		// The command is the operator's own, so it keeps the settings that a bot's commands do not get.
		Env:    slices.DeleteFunc(os.Environ(), func(pair string) bool { return !strings.HasPrefix(pair, "EDGECTL_") }),
		Stdout: stdout, Stderr: io.MultiWriter(stderr, reason),
	}
	command.Env = append(command.Env, fmt.Sprint("EDGECTL_SEQ=", task.Record.Seq), fmt.Sprint("EDGECTL_ATTEMPT=", task.Attempt))
	if task.Request {
		command.Stdout = reply
	}
	err := process.Run(ctx, scratch, command)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("it took longer than %s", fleet.FormatDuration(o.timeout))
	}
	if said := bytes.TrimSpace(reason.bytes()); err != nil && len(said) > 0 {
		err = fmt.Errorf("%w: %s", err, bytes.ToValidUTF8(said, nil))
	}
	return reply.bytes(), err
}

// tailBuffer keeps the end of what is written to it.
type tailBuffer struct {
	limit int
	data  []byte
}

func (b *tailBuffer) Write(p []byte) (int, error) {
	b.data = append(b.data, p...)
	if len(b.data) > 2*b.limit {
		b.data = append(b.data[:0], b.bytes()...)
	}
	return len(p), nil
}

func (b *tailBuffer) bytes() []byte { return b.data[max(0, len(b.data)-b.limit):] }
