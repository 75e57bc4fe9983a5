package traffic

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// use has the ledger find n more bytes sent at its next look.
func (l *Ledger) use(n int64) { l.entered.Sent -= n }

func date(text string) time.Time {
	parsed, _ := time.Parse(time.DateOnly, text)
	return parsed
}

func TestCountsAddUpByDayAndMonthAcrossRestartsAndAWrongClock(t *testing.T) {
	dir := t.TempDir()
	if got := Read(dir, time.Now()); got != nil {
		t.Fatalf("with no count there is %+v", got)
	}
	add := func(file, day string, n int64) {
		l, _ := Open(dir, file)
		l.use(n)
		l.Save(date(day))
	}
	add(BotFile, "2027-01-31", 1)
	add(BotFile, "2027-02-28", 10)
	add(BotFile, "2027-03-01", 100)
	add(BotFile, "1970-01-01", 2)
	add(BotFile, "2099-01-01", 2)
	add(BotFile, "2027-03-31", 1000)
	add(ShellFile, "2027-03-31", 10_000)
	want := fleet.Traffic{Date: "2027-03-31", Day: fleet.Bytes{Sent: 11_000}, Month: fleet.Bytes{Sent: 11_100}, LastMonth: fleet.Bytes{Sent: 10}}
	l, _ := Open(dir, BotFile)
	if saved, live := Read(dir, date(want.Date)), l.Traffic(date(want.Date)); *saved != want || *live != want {
		t.Errorf("saved %+v, live %+v, want %+v", saved, live, want)
	}
	for day := range 400 {
		l.Traffic(date(want.Date).AddDate(0, 0, day))
	}
	if len(l.days) > keptDays {
		t.Errorf("it keeps %d days", len(l.days))
	}
}

func TestADayTakesFewWrites(t *testing.T) {
	for perSecond, most := range map[int64]int{6: 24, 400: 70, 1 << 20: 200} {
		l, _ := Open(t.TempDir(), BotFile)
		writes, now := 0, date("2027-01-04")
		for range 24 * 60 * 6 {
			l.use(10 * perSecond)
			l.SaveIfDue(now)
			if l.tried.Equal(now) {
				writes++
			}
			now = now.Add(10 * time.Second)
		}
		if writes < 24 || writes > most {
			t.Errorf("at %d bytes a second it wrote %d times", perSecond, writes)
		}
	}
}

func TestADamagedCountStartsAgainAndSaysSo(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, BotFile), []byte("{\x00"), 0o600); err != nil {
		t.Fatal(err)
	}
	l, err := Open(dir, BotFile)
	l.use(5)
	l.Save(time.Now())
	if got := Read(dir, l.tried); err == nil || got == nil || got.Day.Sent != 5 {
		t.Errorf("%v, then %+v", err, got)
	}
}

func TestTheBotLeavesTheShellItsShareOnlyDuringADownload(t *testing.T) {
	dir := t.TempDir()
	before := BotShare(dir)
	release, err := ClaimShellShare(dir)
	if err != nil {
		t.Fatal(err)
	}
	during := BotShare(dir)
	release()
	if after := BotShare(dir); before != 1 || during+ShellShare != 1 || after != 1 {
		t.Errorf("its share was %v, %v and %v", before, during, after)
	}
}
