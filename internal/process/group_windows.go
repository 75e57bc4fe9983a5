package process

import (
	"errors"
	"os/exec"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Group is a program and all that it starts: a job object. Windows ends it when the bot dies, so it needs no record.
type Group struct{ job windows.Handle }

// Sweep has nothing to do on Windows, where no group outlives the bot.
func Sweep(string) error { return nil }

// StartGroup starts cmd as the leader of a new group.
func StartGroup(_ string, cmd *exec.Cmd) (*Group, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED | windows.CREATE_NEW_PROCESS_GROUP}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	g, err := Adopt(cmd.Process.Pid)
	if err != nil {
		_, _ = cmd.Process.Kill(), cmd.Wait()
	}
	return g, err
}

// Adopt makes a process the leader of a new group, and resumes it.
// It must have been created suspended, so that it starts no child outside the group.
func Adopt(pid int) (*Group, error) {
	g := new(Group)
	if err := g.adopt(pid); err != nil {
		g.Release()
		return nil, err
	}
	return g, nil
}

func (g *Group) adopt(pid int) (err error) {
	if g.job, err = windows.CreateJobObject(nil, nil); err != nil {
		return err
	}
	process, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE|windows.PROCESS_SUSPEND_RESUME, false, uint32(pid))
	if err != nil {
		return err
	}
	defer windows.CloseHandle(process) //nolint:errcheck // nothing was written
	if err := errors.Join(g.limit(windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE), windows.AssignProcessToJobObject(g.job, process)); err != nil {
		return err
	}
	if status, _, _ := windows.NewLazySystemDLL("ntdll.dll").NewProc("NtResumeProcess").Call(uintptr(process)); status != 0 {
		return windows.NTStatus(status)
	}
	return nil
}

func (g *Group) limit(flags uint32) error {
	var info windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	info.BasicLimitInformation.LimitFlags = flags
	_, err := windows.SetInformationJobObject(g.job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)))
	return err
}

// end gives no grace, since a service has no console through which to ask.
func (g *Group) end() {
	// JOBOBJECT_BASIC_ACCOUNTING_INFORMATION
	var info struct {
		_               [4]int64
		_, _, active, _ uint32
	}
	for {
		_ = windows.TerminateJobObject(g.job, 1)
		err := windows.QueryInformationJobObject(g.job, windows.JobObjectBasicAccountingInformation,
			uintptr(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)), nil)
		if err != nil || info.active == 0 {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// HangUp ends the group, and returns once all of it is gone. It first calls disconnect, which closes the group's terminal.
func (g *Group) HangUp(disconnect func()) {
	disconnect()
	g.end()
}

// Release lets a daemon that the program left live on.
func (g *Group) Release() { _, _ = g.limit(0), windows.CloseHandle(g.job) }
