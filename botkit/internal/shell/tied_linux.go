package shell

import "syscall"

// tied has the kernel end a bot whose shell was killed, even one too hung to see its input close.
func tied() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
