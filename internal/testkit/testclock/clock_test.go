package testclock_test

import (
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/edgectl/edgectl/internal/testkit/testclock"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestOnlyTheWallClockOfAProcessMoves(t *testing.T) {
	tell := exec.CommandContext(t.Context(), testclock.Build(t, "./internal/testkit/testclock/testdata/tell"))
	clock := testclock.New(t)
	clock.Set(2 * testclock.Year)
	tell.Env = []string{clock.Env()}
	questions, err := tell.StdinPipe()
	tf.Check(t, err)
	answers, err := tell.StdoutPipe()
	tf.Check(t, err)
	began, shiftedStart := time.Now(), clock.Now().Unix()
	tf.Check(t, tell.Start())

	for _, offset := range []time.Duration{2 * testclock.Year, -10 * testclock.Year, 5 * time.Minute, 0} {
		clock.Set(offset)
		earliest := time.Now().Add(offset).Unix()
		fmt.Fprintln(questions)
		var started, now int64
		var elapsed time.Duration
		_, err := fmt.Fscanln(answers, &started, &now, &elapsed)
		tf.Check(t, err)
		if latest := time.Now().Add(offset).Unix(); now < earliest || now > latest {
			t.Errorf("with the offset %s its time is %d, and not from %d to %d", offset, now, earliest, latest)
		}
		if elapsed < 0 || elapsed > time.Since(began) {
			t.Errorf("with the offset %s its monotonic clock has gone on by %s", offset, elapsed)
		}
		if started < shiftedStart {
			t.Errorf("it started at %d, before its clock was shifted to %d", started, shiftedStart)
		}
	}
	tf.Check(t, questions.Close())
	tf.Check(t, tell.Wait())
}
