package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/mgr"

	"github.com/edgectl/edgectl/fleet"
)

// maxConfig is the most bytes that Windows returns for a service's configuration.
const maxConfig = 8 << 10

// scm is Windows' service control manager.
type scm struct {
	Spec
	*mgr.Mgr
}

func newManager(spec Spec) (manager, error) {
	if spec.User {
		return nil, fleet.Invalid("Windows has no service of one user's own").WithHint("leave out --user, and run it as an administrator")
	}
	m, err := mgr.Connect()
	if errors.Is(err, windows.ERROR_ACCESS_DENIED) {
		return nil, fleet.Denied("only an administrator may change the system's services").WithHint(`open the terminal with "Run as administrator"`)
	}
	return &scm{spec, m}, err
}

func (m *scm) about() About               { return About{Manager: "windows", Account: "LocalSystem"} }
func (m *scm) check([]string, bool) error { return nil }

// with calls do if the service exists.
func (m *scm) with(what string, do func(*mgr.Service) error) error {
	s, err := m.OpenService(m.Name)
	if errors.Is(err, windows.ERROR_SERVICE_DOES_NOT_EXIST) {
		return nil
	} else if err == nil {
		defer s.Close()
		err = do(s)
	}
	if err != nil {
		return fmt.Errorf("%s the service %s: %w", what, m.Name, err)
	}
	return nil
}

func (m *scm) defined() (command []string, err error) {
	err = m.with("read", func(s *mgr.Service) error {
		// Service.Config fails if any extended setting is unknown, and only the command is wanted.
		config := (*windows.QUERY_SERVICE_CONFIG)(unsafe.Pointer(&make([]byte, maxConfig)[0]))
		var pin runtime.Pinner // it will point into itself, so it must not move
		pin.Pin(config)
		defer pin.Unpin()
		err := windows.QueryServiceConfig(s.Handle, config, maxConfig, new(uint32))
		if err == nil {
			command, err = windows.DecomposeCommandLine(windows.UTF16PtrToString(config.BinaryPathName))
		}
		return err
	})
	return command, err
}

func (m *scm) define(command []string) error {
	config := mgr.Config{
		ServiceType: windows.SERVICE_WIN32_OWN_PROCESS, StartType: mgr.StartAutomatic, ErrorControl: mgr.ErrorNormal,
		DisplayName: m.Name, Description: m.Description, BinaryPathName: windows.ComposeCommandLine(command),
	}
	if s, err := m.CreateService(m.Name, command[0], config, command[1:]...); err == nil {
		_ = s.Close()
	} else if !errors.Is(err, windows.ERROR_SERVICE_EXISTS) {
		return fmt.Errorf("create the service %s: %w", m.Name, err)
	}
	return m.with("configure", func(s *mgr.Service) error {
		// The last recovery action is repeated for every later failure.
		restart := []mgr.RecoveryAction{{Type: mgr.ServiceRestart, Delay: restartWait}}
		// Since Windows 10, a shutdown waits only ten seconds unless it is told otherwise.
		milliseconds := uint32(stopWait.Milliseconds())
		return errors.Join(optional(s.UpdateConfig(config)), s.SetRecoveryActions(restart, 0), optional(s.SetRecoveryActionsOnNonCrashFailures(true)),
			optional(windows.ChangeServiceConfig2(s.Handle, windows.SERVICE_CONFIG_PRESHUTDOWN_INFO, (*byte)(unsafe.Pointer(&milliseconds)))))
	})
}

// optional overlooks an extended setting that the manager does not know. Windows knows them all, but wine does not.
func optional(err error) error {
	if errors.Is(err, windows.ERROR_INVALID_LEVEL) {
		return nil
	}
	return err
}

func (m *scm) remove() error { return m.with("remove", (*mgr.Service).Delete) }

func (m *scm) start() error {
	return m.with("start", func(s *mgr.Service) error {
		if err := s.Start(); !errors.Is(err, windows.ERROR_SERVICE_ALREADY_RUNNING) {
			return err
		}
		return nil
	})
}

func (m *scm) stop() error {
	return m.with("stop", func(s *mgr.Service) error {
		for deadline := time.Now().Add(stopWait); time.Now().Before(deadline); time.Sleep(time.Second / 4) {
			status, err := s.Query()
			if err != nil || status.State == svc.Stopped {
				return err
			}
			if status.State != svc.Running {
				continue
			}
			// The process outlives its last report for a moment, and holds its executable until then.
			if process, err := windows.OpenProcess(windows.SYNCHRONIZE, false, status.ProcessId); err == nil {
				defer windows.CloseHandle(process)                                             //nolint:errcheck // it is only waited on
				defer windows.WaitForSingleObject(process, uint32(restartWait.Milliseconds())) //nolint:errcheck // the next step says if it has not ended
			}
			_, _ = s.Control(svc.Stop) // it may be stopping already, which the next query shows
		}
		return fmt.Errorf("it is still running after %s", stopWait)
	})
}

func (m *scm) runs(pid int) (runs bool) {
	_ = m.with("query", func(s *mgr.Service) error {
		status, err := s.Query()
		runs = err == nil && int(status.ProcessId) == pid
		return err
	})
	return runs
}

// keepDaemons has nothing to do: Windows ends no process with a service.
func (m *scm) keepDaemons() error { return nil }

// secure makes dir a folder for the system and administrators alone. Windows ignores
// the modes of files, and lets every user read and add to what is under ProgramData.
func secure(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	me, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return err
	}
	for _, path := range []string{dir, filepath.Dir(dir)} {
		now, err := windows.GetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.OWNER_SECURITY_INFORMATION)
		if err != nil {
			return fmt.Errorf("find the owner of %s: %w", path, err)
		}
		const trustedInstaller = "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464"
		owner, _, err := now.Owner()
		if err != nil || owner == nil || !owner.IsWellKnown(windows.WinLocalSystemSid) && !owner.IsWellKnown(windows.WinBuiltinAdministratorsSid) &&
			!owner.Equals(me.User.Sid) && owner.String() != trustedInstaller {
			return fleet.Invalid("%s belongs to another account, and the service would run a program from there as LocalSystem", path).
				WithHint("remove that folder, or choose another")
		}
	}
	private, err := windows.SecurityDescriptorFromString("D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)")
	if err != nil {
		return err
	}
	list, _, err := private.DACL()
	if err != nil {
		return err
	}
	return windows.SetNamedSecurityInfo(dir, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION|windows.PROTECTED_DACL_SECURITY_INFORMATION, nil, nil, list, nil)
}

// AsInvoker calls do as the caller, who is the same person when elevated.
func AsInvoker(_ string, do func(name string) error) error {
	u, err := user.Current()
	if err != nil {
		return err
	}
	return do(u.Username)
}

// Run calls main. If this process is a service, a request to stop ends main's context.
func Run(ctx context.Context, main func(context.Context) int) int {
	self, err := os.Executable()
	if err != nil || !startedByManager() {
		return main(ctx)
	}
	_ = os.Setenv(LogVariable, logFile([]string{self}))
	h := &handler{ctx: ctx, main: main}
	if err := svc.Run("", h); err != nil {
		fmt.Fprintln(Output(), "edgectl:", err)
		return 1
	}
	return h.code
}

// startedByManager reports whether this process is a service. The library's test also wants the
// manager to be in session 0, which under wine it is not, so the parent's name is enough.
func startedByManager() bool {
	if is, _ := svc.IsWindowsService(); is {
		return true
	}
	processes, err := windows.CreateToolhelp32Snapshot(windows.TH32CS_SNAPPROCESS, 0)
	if err != nil {
		return false
	}
	defer windows.CloseHandle(processes) //nolint:errcheck // it is only read
	parent := os.Getppid()
	p := windows.ProcessEntry32{Size: uint32(unsafe.Sizeof(windows.ProcessEntry32{}))}
	for err = windows.Process32First(processes, &p); err == nil; err = windows.Process32Next(processes, &p) {
		if int(p.ProcessID) == parent {
			return strings.EqualFold(windows.UTF16ToString(p.ExeFile[:]), "services.exe")
		}
	}
	return false
}

type handler struct {
	ctx  context.Context
	main func(context.Context) int
	code int
}

// Execute implements svc.Handler.
func (h *handler) Execute(_ []string, requests <-chan svc.ChangeRequest, status chan<- svc.Status) (ownCode bool, code uint32) {
	ctx, stop := context.WithCancel(h.ctx)
	defer stop()
	done := make(chan int)
	go func() { done <- h.main(ctx) }()
	// Unlike the notice of a shutdown, the one before it leaves time to stop the bot.
	status <- svc.Status{State: svc.Running, Accepts: svc.AcceptStop | svc.AcceptPreShutdown | svc.AcceptShutdown}
	for {
		select {
		case h.code = <-done:
			if ctx.Err() != nil {
				return false, 0
			}
			return true, uint32(max(h.code, 1)) // only a failure is started again
		case request := <-requests:
			switch request.Cmd {
			case svc.Interrogate:
				status <- request.CurrentStatus
			case svc.Stop, svc.PreShutdown, svc.Shutdown:
				status <- svc.Status{State: svc.StopPending, WaitHint: uint32(stopWait.Milliseconds())}
				stop()
			}
		}
	}
}
