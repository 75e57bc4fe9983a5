package all_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// journal is a folder of journal files, written by systemd's own program.
type journal struct {
	t       testing.TB
	dir     string
	entries int64
}

func newJournal(t testing.TB) *journal {
	testnet.Need(t, "journalctl")
	return &journal{t: t, dir: t.TempDir()}
}

const firstEntry = 1_700_000_000_000_000

// write adds entries, each as lines of FIELD=value, to the file of one boot.
func (j *journal) write(boot int, entries ...string) {
	var export strings.Builder
	for _, fields := range entries {
		j.entries++
		fmt.Fprintf(&export, "__REALTIME_TIMESTAMP=%d\n__MONOTONIC_TIMESTAMP=%d\n_BOOT_ID=%032d\n%s\n\n", firstEntry+j.entries, j.entries, boot, fields)
	}
	cmd := exec.Command(testnet.Need(j.t, "/usr/lib/systemd/systemd-journal-remote"), "--output="+j.file(boot), "-")
	cmd.Stdin = strings.NewReader(export.String())
	if said, err := cmd.CombinedOutput(); err != nil {
		j.t.Fatalf("%v: %s", err, said)
	}
}

func (j *journal) file(boot int) string {
	return filepath.Join(j.dir, fmt.Sprint("boot", boot, ".journal"))
}

func journalSystem(t testing.TB) *system {
	j := newJournal(t)
	j.write(1, "MESSAGE=of another unit\n_SYSTEMD_UNIT=other.service")
	return &system{
		kind: "journald", spec: object{"directory": j.dir, "units": "app"}, exact: true,
		send: func(from, to int) {
			var entries []string
			for n := from; n < to; n++ {
				entries = append(entries, fmt.Sprintf("_SYSTEMD_UNIT=app.service\nN=%d\nNOTE=%s", big+int64(n), note))
			}
			j.write(1, entries...)
		},
		spoil: func() { j.write(1, "_SYSTEMD_UNIT=app.service\nMESSAGE="+strings.Repeat("x", 3<<20)) },
	}
}

func TestJournaldConforms(t *testing.T) {
	t.Parallel()
	conform(t, journalSystem)
}

func BenchmarkJournald(b *testing.B) { measure(b, 5000, journalSystem) }

func TestAJournalEntryHasPlainNamesAndItsOwnTime(t *testing.T) {
	t.Parallel()
	j := newJournal(t)
	j.write(1, "MESSAGE=old\nPRIORITY=3")
	c := collect(t, "journald", connector.Machine{}, object{"directory": j.dir, "start": "end", "priority": "err"})
	c.awaitPosition()
	colored := "\x1b[1mred"
	j.write(1, "MESSAGE=chatter\nPRIORITY=6",
		"MESSAGE\n"+string(binary.LittleEndian.AppendUint64(nil, uint64(len(colored))))+colored+"\nPRIORITY=3\nPID=007\n_PID=12\n_CAP_EFFECTIVE=0")
	got := c.awaitCount(1)
	for _, field := range []string{`"message":"\u001b[1mred"`, `"priority":3`, `"pid":12`, `"pid_2":"007"`} {
		if !strings.Contains(got.records[0], field) {
			t.Errorf("%s lacks %s", got.records[0], field)
		}
	}
	if strings.Contains(got.records[0], `"_`) || !got.times[0].Equal(time.UnixMicro(firstEntry+3)) {
		t.Errorf("got %s at %v", got.records[0], got.times[0])
	}
}

func TestAPatternPicksUnitsThatFirstLogLater(t *testing.T) {
	t.Parallel()
	j := newJournal(t)
	j.write(1, "MESSAGE=no\n_SYSTEMD_UNIT=other.service")
	c := collect(t, "journald", connector.Machine{}, object{"directory": j.dir, "units": []string{"app-*", "db"}})
	c.awaitPosition()
	j.write(1, "MESSAGE=a\n_SYSTEMD_UNIT=app-1.service", "MESSAGE=no\n_SYSTEMD_UNIT=other.service\nUNIT=app-1.service\n_UID=1000")
	c.awaitCount(1)
	c.stop()
	c.start()
	j.write(1, "MESSAGE=b\n_SYSTEMD_UNIT=init.scope\nUNIT=app-2.service\n_UID=0", "MESSAGE=c\n_SYSTEMD_UNIT=db.service")
	got := c.awaitCount(3)
	for i, message := range []string{"a", "b", "c"} {
		if !strings.Contains(got.records[i], `"message":"`+message+`"`) || len(got.gaps) > 0 {
			t.Fatalf("got %v, with the gaps %v", got.records, got.gaps)
		}
	}
}

func TestTheJournalIsReadAcrossBootsAndItsVacuumIsAGap(t *testing.T) {
	t.Parallel()
	j := newJournal(t)
	j.write(1, "MESSAGE=a")
	j.write(2, "MESSAGE=b")
	c := collect(t, "journald", connector.Machine{}, object{"directory": j.dir})
	c.awaitCount(2)
	c.stop()
	j.write(3, "MESSAGE=c")
	must(t, os.Remove(j.file(1)))
	must(t, os.Remove(j.file(2)))
	c.start()
	c.awaitGap("no longer holds")
	if got := c.awaitCount(3); !strings.Contains(got.records[2], `"message":"c"`) {
		t.Errorf("got %v", got.records)
	}
}

func TestAVacuumIsAGapAlsoUnderAnotherFilterOrFromTheEnd(t *testing.T) {
	t.Parallel()
	j := newJournal(t)
	j.write(1, "MESSAGE=old\nPRIORITY=6")
	c := collect(t, "journald", connector.Machine{}, object{"directory": j.dir, "start": "end"})
	c.awaitPosition()
	c.stop()
	j.write(1, "MESSAGE=lost\nPRIORITY=3")
	j.write(2, "MESSAGE=kept\nPRIORITY=3")
	must(t, os.Remove(j.file(1)))
	c.spec["priority"] = "err"
	c.start()
	c.awaitGap("no longer holds")
	if got := c.awaitCount(1); !strings.Contains(got.records[0], `"message":"kept"`) {
		t.Errorf("got %v", got.records)
	}
}
