package console

import (
	"os"
	"os/signal"
	"syscall"
)

// signals are those that would otherwise kill the process, and leave its terminal raw.
type signals struct {
	hangUp, quit chan os.Signal
	// absorbed keeps a second SIGHUP harmless, since both the kernel and the shell send one.
	absorbed chan os.Signal
}

func watchSignals() *signals {
	s := &signals{hangUp: make(chan os.Signal, 1), quit: make(chan os.Signal, 1), absorbed: make(chan os.Signal, 1)}
	signal.Notify(s.quit, syscall.SIGQUIT)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(s.hangUp, syscall.SIGHUP)
		signal.Notify(s.absorbed, syscall.SIGHUP)
	}
	return s
}

// sawHangUp tells whether SIGHUP is what ended the caller's context. Stop waits for a delivery that is under way.
func (s *signals) sawHangUp() bool {
	signal.Stop(s.hangUp)
	return len(s.hangUp) > 0
}

func (s *signals) stop() {
	signal.Stop(s.hangUp)
	signal.Stop(s.quit)
	signal.Stop(s.absorbed)
}
