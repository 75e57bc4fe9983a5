//go:build linux || darwin

package process

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// grace is how long a group has between the signal that asks it to end and SIGKILL.
const grace = 2 * time.Second

// Group is a program and all that it starts. It is a session rather than a bare process
// group: that also holds children that make groups of their own, as timeout and shells do,
// and it does not have the bot's terminal, on which a program could wait for a password.
type Group struct {
	leader proc
	record *record
}

// StartGroup starts cmd as the leader of a new group, which is recorded under the bot's folder dir until it is released.
func StartGroup(dir string, cmd *exec.Cmd) (*Group, error) {
	r := newRecord(dir)
	cmd.Env = append(cmd.Env, r.groupVariable())
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, new(syscall.SysProcAttr))
	cmd.SysProcAttr.Setsid = true
	if err := cmd.Start(); err != nil {
		r.remove()
		return nil, err
	}
	leader, err := readProc(cmd.Process.Pid)
	if err == nil {
		r.started(leader)
	}
	leader.pid = cmd.Process.Pid
	return &Group{leader, r}, nil
}

func (g *Group) end() { g.endWith(syscall.SIGTERM, map[int]bool{g.leader.pid: true}) }

// HangUp ends the group as a lost terminal does, with SIGHUP, and returns once all of it is gone.
// It calls disconnect, which closes that terminal, as soon as it knows who the members are.
func (g *Group) HangUp(disconnect func()) {
	sessions := map[int]bool{}
	procs, err := listProcs()
	if err != nil {
		sessions[g.leader.pid] = true
	}
	// The leader may have exited long ago, and its number have gone to another session.
	g.record.addSessions(sessions, g.leader, procs)
	// A child in a session of its own is known only while its parent lives.
	members(procs, sessions)
	disconnect()
	g.endWith(syscall.SIGHUP, sessions)
}

// endWith waits for as long as it takes: a run is not reported as ended while any of it lives.
func (g *Group) endWith(first syscall.Signal, sessions map[int]bool) {
	for endSessions(context.Background(), first, sessions) != nil {
		_ = syscall.Kill(-g.leader.pid, syscall.SIGKILL) // the table cannot be read just now
		if syscall.Kill(-g.leader.pid, 0) == syscall.ESRCH {
			return
		}
		time.Sleep(grace / 10)
	}
}

// Release lets a daemon that the program left live on.
func (g *Group) Release() { g.record.remove() }

// proc is a row of the system's process table.
type proc struct {
	pid, parent, session int
	// start tells apart the processes that have had one pid since the machine booted.
	start uint64
	dead  bool
}

// endSessions ends every process of the sessions, and their descendants. It asks with the signal first.
func endSessions(ctx context.Context, first syscall.Signal, sessions map[int]bool) error {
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
				_, _ = syscall.Kill(p.pid, first), syscall.Kill(p.pid, syscall.SIGCONT)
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
