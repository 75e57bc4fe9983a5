package process

import (
	"errors"
	"os/exec"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// group is a job object. Windows ends it when the bot dies, so it needs no record.
type group struct{ job windows.Handle }

// Sweep has nothing to do on Windows, where no group outlives the bot.
func Sweep(string) error { return nil }

func startGroup(_ string, cmd *exec.Cmd) (*group, error) {
	// Suspended, so that it starts no child before it is in the job.
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED | windows.CREATE_NEW_PROCESS_GROUP}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	g := new(group)
	if err := g.adopt(cmd.Process.Pid); err != nil {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		g.release()
		return nil, err
	}
	return g, nil
}

func (g *group) adopt(pid int) (err error) {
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

func (g *group) limit(flags uint32) error {
	var info windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	info.BasicLimitInformation.LimitFlags = flags
	_, err := windows.SetInformationJobObject(g.job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)))
	return err
}

// end gives no grace, since a service has no console through which to ask.
func (g *group) end() {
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

// release lets a daemon that the program left live on.
func (g *group) release() { _, _ = g.limit(0), windows.CloseHandle(g.job) }
