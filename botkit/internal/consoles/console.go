package consoles

import (
	"context"
	"errors"
	"io"
	"regexp"
	"sync"
	"time"

	"github.com/edgectl/edgectl/botkit/internal/terminal"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/resumable"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// settingValue admits the names of locales and of colour modes, and no path.
var settingValue = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}$`)

// startConsole is the opener of consoles.
func (s *service) startConsole(_ context.Context, one *session, params *wire.Session) (run func(), err error) {
	request := params.Start
	if request == nil {
		return nil, fleet.Invalid("the request does not say what console to start")
	}
	if one.account, err = s.policyNow().ConsoleAccount(request.User); err != nil {
		return nil, err
	}
	process, err := terminal.Start(s.specOf(one, request))
	if err != nil {
		return nil, err
	}
	log := one.log.With("user", one.account, "terminal", request.Terminal != nil)
	if len(request.Argv) > 0 {
		// Other operators can read this log, and the arguments are not for them.
		log = log.With("path", fleet.DescribeArgv(request.Argv[:1]))
	}
	log.Info("console started")
	one.allowed = func(current *policy.Policy) error {
		_, err := current.ConsoleAccount(one.account)
		return err
	}
	one.hangUp = func(string) {
		process.HangUp()
		one.end.StopWaiting()
	}
	return func() { s.runConsole(one, process) }, nil
}

func (s *service) specOf(one *session, request *fleet.ConsoleRequest) terminal.Spec {
	spec := terminal.Spec{BotDir: s.Dir, Account: one.account, Argv: request.Argv, Plain: request.Terminal == nil}
	spec.Env = []string{"EDGECTL_CONSOLE=" + one.key.id, "EDGECTL_CONSOLE_BY=" + one.key.by}
	if theirs := request.Terminal; theirs != nil {
		spec.Term, spec.Size = theirs.Term, terminal.Size(theirs.TerminalSize)
		for name, value := range map[string]string{"COLORTERM": theirs.ColorTerm, "LANG": theirs.Lang} {
			if settingValue.MatchString(value) {
				spec.Env = append(spec.Env, name+"="+value)
			}
		}
	}
	return spec
}

// runConsole returns once the program has ended, and its last output has been fetched or given up.
func (s *service) runConsole(one *session, process *terminal.Process) {
	started := time.Now()
	// An operator's end that breaks the stream off leaves nobody who could read the program.
	defer context.AfterFunc(one.end.Life(), process.HangUp)()
	go func() { _ = one.end.Receive(func(piece *wire.Piece) error { return obey(one.end, process, piece) }) }()

	var sending sync.WaitGroup
	for of, output := range map[wire.PieceType]io.Reader{wire.PieceData: process.Output(), wire.PieceErrors: process.Errors()} {
		if output != nil {
			sending.Go(func() { _ = transport.Pass(one.end.Writer(of), output) }) // it fails only after a hang-up
		}
	}
	sending.Wait()
	exitCode := process.Wait()
	reason := s.markEnded(one)
	log := one.log.With("took", time.Since(started), "exit_code", exitCode)
	if reason != "" {
		log = log.With("reason", reason)
	}
	log.Info("console ended")

	one.end.StopWaiting()
	err := one.end.Send(wire.Piece{Type: wire.PieceExit, ExitCode: exitCode, Data: []byte(reason)})
	if err == nil {
		err = one.end.Drain(context.Background())
	}
	if errors.Is(err, resumable.ErrFinished) {
		one.log.Info("nobody fetched the end of the console's output")
	}
	one.end.Close(resumable.ErrFinished)
}

// obey never fails: a program that has closed its input may still have much to say.
func obey(end *resumable.End, process *terminal.Process, piece *wire.Piece) error {
	switch piece.Type {
	case wire.PieceData:
		_, _ = process.Write(piece.Data)
	case wire.PieceEndOfData:
		_ = process.CloseInput()
	case wire.PieceResize:
		// It goes into the output first, so that a recording has the size before what is drawn for it.
		_ = end.Send(wire.Piece{Type: wire.PieceResize, Size: piece.Size})
		_ = process.Resize(terminal.Size(piece.Size))
	}
	return nil
}
