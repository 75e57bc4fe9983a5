package process

import "golang.org/x/sys/unix"

func listProcs() ([]proc, error) {
	rows, err := unix.SysctlKinfoProcSlice("kern.proc.all")
	procs := make([]proc, len(rows))
	for i := range rows {
		procs[i] = procOf(&rows[i])
	}
	return procs, err
}

func readProc(pid int) (proc, error) {
	row, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return proc{}, err
	}
	return procOf(row), nil
}

func procOf(row *unix.KinfoProc) proc {
	const zombie = 5 // SZOMB in sys/proc.h
	pid := int(row.Proc.P_pid)
	session, _ := unix.Getsid(pid) // a process that is gone is in none
	return proc{
		pid: pid, parent: int(row.Eproc.Ppid), session: session,
		start: uint64(row.Proc.P_starttime.Nano()), dead: row.Proc.P_stat == zombie,
	}
}

func environment(pid int) []byte {
	data, _ := unix.SysctlRaw("kern.procargs2", pid)
	return data
}

func bootID() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
}
