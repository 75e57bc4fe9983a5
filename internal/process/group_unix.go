//go:build linux || darwin

package process

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// grace is how long a group has between SIGTERM and SIGKILL.
const grace = 2 * time.Second

// group is a session rather than a bare process group: that also holds children
// that make groups of their own, as timeout and shells do, and it has no
// terminal on which a program could wait for a password.
type group struct {
	leader int
	record *record
}

func startGroup(dir string, cmd *exec.Cmd) (*group, error) {
	r := newRecord(dir)
	cmd.Env = append(cmd.Env, r.groupVariable())
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		r.remove()
		return nil, err
	}
	r.started(cmd.Process.Pid)
	return &group{cmd.Process.Pid, r}, nil
}

// end waits for as long as it takes: a run is not reported as ended while any of it lives.
func (g *group) end() {
	for endSessions(context.Background(), map[int]bool{g.leader: true}) != nil {
		_ = syscall.Kill(-g.leader, syscall.SIGKILL) // the table cannot be read just now
		if syscall.Kill(-g.leader, 0) == syscall.ESRCH {
			return
		}
		time.Sleep(grace / 10)
	}
}

func (g *group) release() { g.record.remove() }

// proc is a row of the system's process table.
type proc struct {
	pid, parent, session int
	// start tells apart the processes that have had one pid since the machine booted.
	start uint64
	dead  bool
}

// endSessions ends every process of the sessions, and their descendants.
func endSessions(ctx context.Context, sessions map[int]bool) error {
	kill := time.Now().Add(grace)
	for round := 0; ; round++ {
		procs, err := listProcs()
		if err != nil {
			return fmt.Errorf("list processes: %w", err)
		}
		live := members(procs, sessions)
		if len(live) == 0 {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("process %d will not end", live[0].pid)
		}
		// An empty session is forgotten, since its number can now be given out again.
		clear(sessions)
		for _, p := range live {
			sessions[p.session] = true
			switch {
			case time.Now().After(kill):
				// The group too, which no fork can outrun.
				_, _ = syscall.Kill(-p.session, syscall.SIGKILL), syscall.Kill(p.pid, syscall.SIGKILL)
			case round == 0:
				// Only once: what starts later may be a handler's cleaning up.
				_, _ = syscall.Kill(p.pid, syscall.SIGTERM), syscall.Kill(p.pid, syscall.SIGCONT)
			}
		}
		time.Sleep(time.Millisecond << min(round, 7))
	}
}

// members returns the living processes of the sessions, to which it adds those
// that their children have made. The bot's own is never among them.
func members(procs []proc, sessions map[int]bool) (live []proc) {
	sessionOf := make(map[int]int, len(procs))
	for _, p := range procs {
		sessionOf[p.pid] = p.session
	}
	own := sessionOf[os.Getpid()]
	delete(sessions, own)
	for grew := true; grew; {
		grew = false
		for _, p := range procs {
			if sessions[sessionOf[p.parent]] && !sessions[p.session] && p.session != own && p.session > 1 {
				sessions[p.session], grew = true, true
			}
		}
	}
	for _, p := range procs {
		if sessions[p.session] && !p.dead {
			live = append(live, p)
		}
	}
	return live
}
