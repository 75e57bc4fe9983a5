//go:build !linux

package shell

import "syscall"

// tied asks for nothing: a bot whose shell was killed stops when its input closes.
func tied() *syscall.SysProcAttr { return nil }
