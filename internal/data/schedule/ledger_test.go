package schedule

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

const day = 24 * time.Hour

// machine is a bot with one schedule, on a clock that the test moves. Its ledger goes through JSON, as it does through the disk.
type machine struct {
	t         rapid.TB
	timetable *Timetable
	stored    []byte
	ledger    Ledger
	now       time.Time
	busy      bool
	// ran has the due time of each run.
	ran []time.Time
}

func at(text string) time.Time {
	t, err := time.Parse("2006-01-02 15:04", text)
	if err != nil {
		panic(err)
	}
	return t
}

func newMachine(t rapid.TB, spec Spec, now time.Time) *machine {
	timetable, err := spec.Timetable("close", "shop-17", time.UTC)
	if err != nil {
		t.Fatal(err)
	}
	m := &machine{t: t, timetable: timetable, now: now}
	m.look()
	return m
}

func (m *machine) look() {
	due, changed := m.ledger.Advance(m.timetable, m.now, m.busy)
	if changed {
		m.stored, _ = json.Marshal(m.ledger)
	}
	if due.IsZero() {
		return
	}
	if !changed || due.Add(m.timetable.Delay).After(m.now) {
		m.t.Fatalf("the run for %v starts at %v, and it is %t that it is stored first", due, m.now, changed)
	}
	m.ran = append(m.ran, due)
}

// run lets time pass with the bot running. As a bot does, it looks when the ledger says that a run is next.
func (m *machine) run(d time.Duration) {
	for end := m.now.Add(d); m.now.Before(end); m.look() {
		next, _ := m.ledger.Next(m.timetable, m.now)
		if !next.After(m.now) {
			m.t.Fatalf("at %v the next run is at %v", m.now, next)
		}
		m.now = slices.MinFunc([]time.Time{next, end}, time.Time.Compare)
	}
}

// jump sets the clock of a running bot.
func (m *machine) jump(d time.Duration) {
	m.now = m.now.Add(d)
	m.look()
}

// reboot starts the bot again, with its clock moved by d.
func (m *machine) reboot(d time.Duration) {
	m.ledger = Ledger{}
	if err := json.Unmarshal(m.stored, &m.ledger); err != nil {
		m.t.Fatal(err)
	}
	m.jump(d)
}

func TestEachDueTimeHasOneRun(t *testing.T) {
	nightly, berlin := Spec{Cron: "30 2 * * *"}, Spec{Cron: "30 2 * * *", Timezone: "Europe/Berlin"}
	for name, c := range map[string]struct {
		spec   Spec
		start  string
		story  func(*machine)
		want   []string
		missed int
	}{
		"a new schedule does not make up for this morning": {
			nightly, "2027-01-04 09:00", func(m *machine) { m.run(2 * day) }, []string{"2027-01-05 02:30", "2027-01-06 02:30"}, 0,
		},
		"a reboot just after the run": {
			nightly, "2027-01-04 02:00", func(m *machine) { m.run(30 * time.Minute); m.reboot(0); m.reboot(time.Minute) }, []string{"2027-01-04 02:30"}, 0,
		},
		"a reboot across the due time": {
			nightly, "2027-01-04 02:29", func(m *machine) { m.reboot(5 * time.Minute); m.run(time.Hour) }, []string{"2027-01-04 02:30"}, 0,
		},
		"a week off makes one run": {
			nightly, "2027-01-04 09:00", func(m *machine) { m.reboot(7 * day); m.run(time.Hour) }, []string{"2027-01-11 02:30"}, 6,
		},
		"a run that would be later than catch_up is left out": {
			Spec{Cron: "30 2 * * *", CatchUp: time.Hour}, "2027-01-04 01:00",
			func(m *machine) { m.reboot(8 * time.Hour); m.reboot(18 * time.Hour) }, []string{"2027-01-05 02:30"}, 1,
		},
		"a due time during a run is left out": {
			nightly, "2027-01-04 02:00", func(m *machine) { m.busy = true; m.run(time.Hour); m.busy = false; m.run(day) }, []string{"2027-01-05 02:30"}, 1,
		},
		"the night that skips the hour": {
			berlin, "2027-03-27 12:00", func(m *machine) { m.run(2 * day) }, []string{"2027-03-28 01:00", "2027-03-29 00:30"}, 0,
		},
		"the night that repeats the hour, with a reboot in each": {
			berlin, "2027-10-30 12:00",
			func(m *machine) {
				m.run(12*time.Hour + 40*time.Minute)
				m.reboot(0)
				m.run(time.Hour)
				m.reboot(0)
				m.run(day)
			},
			[]string{"2027-10-31 01:30", "2027-11-01 01:30"}, 0,
		},
		"the clock is set back two days": {
			nightly, "2027-01-04 00:00", func(m *machine) { m.run(2 * day); m.jump(-2 * day); m.run(3 * day) },
			[]string{"2027-01-04 02:30", "2027-01-05 02:30", "2027-01-06 02:30"}, 0,
		},
		"the clock is years ahead for a night": {
			nightly, "2027-01-04 09:00", func(m *machine) { m.jump(3650 * day); m.run(day); m.reboot(-3650 * day); m.run(day) },
			[]string{"2037-01-02 02:30", "2027-01-05 02:30", "2027-01-06 02:30"}, 0,
		},
		"the clock is weeks ahead for a moment": {
			nightly, "2027-01-04 09:00", func(m *machine) { m.jump(20 * day); m.jump(-20 * day); m.run(day) },
			[]string{"2027-01-24 02:30", "2027-01-05 02:30"}, 19,
		},
		"a machine with no battery boots in 1970, and then learns the time": {
			nightly, "2027-01-04 02:00",
			func(m *machine) {
				m.run(time.Hour)
				for _, present := range []string{"2027-01-04 09:00", "2027-01-05 09:00"} {
					m.reboot(time.Unix(0, 0).Sub(m.now))
					m.run(time.Minute)
					m.jump(at(present).Sub(m.now))
				}
			},
			[]string{"2027-01-04 02:30", "2027-01-05 02:30"}, 0,
		},
		"an interval keeps its times through a reboot": {
			Spec{Cron: "@every 10m"}, "2027-01-04 09:03", func(m *machine) { m.run(9 * time.Minute); m.reboot(time.Minute); m.run(8 * time.Minute) },
			[]string{"2027-01-04 09:10", "2027-01-04 09:20"}, 0,
		},
		"months off, with a run each second": {
			Spec{Cron: "@every 1s"}, "2027-01-04 09:00", func(m *machine) { m.reboot(100 * day) }, []string{"2027-04-14 09:00"}, 10_000,
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, c.spec, at(c.start))
			c.story(m)
			var got []string
			for _, due := range m.ran {
				got = append(got, due.Format("2006-01-02 15:04"))
			}
			if !slices.Equal(got, c.want) || m.ledger.Missed != c.missed {
				t.Errorf("it ran for %q and missed %d, and should have run for %q and missed %d", got, m.ledger.Missed, c.want, c.missed)
			}
		})
	}
}

func TestALongTimeOnAWrongClockIsForgottenBeforeThatTimeComes(t *testing.T) {
	m := newMachine(t, Spec{Cron: "@daily"}, at("2027-01-04 09:00"))
	m.jump(365 * day)
	m.run(200 * day)
	m.jump(-365 * day)
	m.ran = nil
	m.run(500 * day)
	if len(m.ran) != 500 {
		t.Errorf("it ran on %d of 500 days", len(m.ran))
	}
}

func TestAClockThatIsSetBackSilencesAScheduleForAtMostItsMemory(t *testing.T) {
	for _, back := range []time.Duration{10 * day, Memory, 45 * day, 365 * day} {
		m := newMachine(t, Spec{Cron: "@daily"}, at("2027-01-04 09:00"))
		m.run(730 * day)
		m.jump(-back)
		if _, repeats := m.ledger.Next(m.timetable, m.now); repeats != (back <= Memory) {
			t.Errorf("set back by %v, it is %t that it says it leaves due times out", back, repeats)
		}
		m.ran = nil
		m.run(400 * day)
		if silent := time.Duration(400-len(m.ran)) * day; silent > Memory+day {
			t.Errorf("set back by %v, it was silent for %v", back, silent)
		}
	}
}

func TestManyGapsKeepTheLedgerSmallAndForgetNoRun(t *testing.T) {
	m := newMachine(t, Spec{Cron: "* * * * *"}, at("2027-01-04 09:00"))
	for range 300 {
		m.run(2 * time.Minute)
		m.reboot(3 * time.Minute)
	}
	ran := len(m.ran)
	m.jump(at("2027-01-04 09:00").Sub(m.now))
	m.run(day)
	for _, due := range m.ran[ran:] {
		if slices.ContainsFunc(m.ran[:ran], due.Equal) {
			t.Fatalf("%v has two runs", due)
		}
	}
	if len(m.ledger.Spans) > maxSpans {
		t.Errorf("it has %d spans", len(m.ledger.Spans))
	}
}

func TestTheSplayIsStableAndSpreadsTheFleet(t *testing.T) {
	spec := Spec{Cron: "@daily", Splay: 20 * time.Minute}
	var perMinute [20]int
	for i := range 2000 {
		timetable, err := spec.Timetable("close", fmt.Sprint("shop-", i), time.UTC)
		if err != nil {
			t.Fatal(err)
		}
		perMinute[timetable.Delay/time.Minute]++
	}
	if slices.Min(perMinute[:]) < 60 || slices.Max(perMinute[:]) > 140 {
		t.Errorf("2000 bots start in each minute thus: %v", perMinute)
	}
	// An upgrade must not move a bot's place.
	if delay := newMachine(t, spec, at("2027-01-04 09:00")).timetable.Delay; delay != 200610*time.Millisecond {
		t.Errorf("shop-17 is delayed by %v", delay)
	}
}

func TestRebootsAndJumpsNeverRepeatADueTimeNorSilenceTheSchedule(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		spec := Spec{
			Cron:     rapid.SampledFrom([]string{"30 2 * * *", "0 */6 * * *", "15 * * * *", "@every 7h", "0 9 * * 1-5"}).Draw(t, "cron"),
			Timezone: rapid.SampledFrom([]string{"", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"}).Draw(t, "zone"),
			Splay:    rapid.SampledFrom([]time.Duration{0, 20 * time.Minute, 3 * time.Hour}).Draw(t, "splay"),
			CatchUp:  rapid.SampledFrom([]time.Duration{0, time.Hour}).Draw(t, "catch_up"),
		}
		start := at(rapid.SampledFrom([]string{"2027-03-26 00:00", "2027-04-02 00:00", "2027-10-29 00:00"}).Draw(t, "start"))
		m := newMachine(t, spec, start)
		// In all it runs for less than Memory, so that nothing is forgotten.
		for range rapid.IntRange(1, 24).Draw(t, "steps") {
			minutes := time.Duration(rapid.IntRange(0, 24*60).Draw(t, "minutes")) * time.Minute
			to := rapid.SampledFrom([]time.Time{m.now, m.now, start, time.Unix(0, 0), start.AddDate(0, 0, 20), start.AddDate(9, 0, 0)}).Draw(t, "to")
			move := to.Sub(m.now) + minutes*time.Duration(rapid.IntRange(-1, 1).Draw(t, "direction"))
			switch rapid.IntRange(0, 3).Draw(t, "step") {
			case 0:
				m.jump(move)
			case 1:
				m.reboot(move)
			default:
				m.run(min(minutes, 12*time.Hour))
			}
		}
		sorted := slices.SortedFunc(slices.Values(m.ran), time.Time.Compare)
		if len(slices.CompactFunc(sorted, time.Time.Equal)) != len(m.ran) {
			t.Fatalf("a due time has two runs: %v", m.ran)
		}

		// Whatever has happened, once the clock is right each due time gets its run.
		m.reboot(start.AddDate(0, 2, 0).Sub(m.now))
		m.run(day)
		m.ran = nil
		var want []time.Time
		from := m.now.Add(-m.timetable.Delay)
		for due := m.timetable.after(from); !due.After(from.Add(4 * day)); due = m.timetable.after(due) {
			want = append(want, due)
		}
		m.run(4 * day)
		if len(want) == 0 || !slices.EqualFunc(m.ran, want, time.Time.Equal) {
			t.Fatalf("it ran for %v, and was due at %v", m.ran, want)
		}
	})
}

func FuzzATimetableAlwaysMovesOn(f *testing.F) {
	for _, seed := range []string{"30 2 * * *", "@every 1d", "0 0 29 2 *", "* * * * 5-7", "@yearly", "TZ=UTC * * * * *", ""} {
		f.Add(seed, int64(1_800_000_000))
	}
	f.Fuzz(func(t *testing.T, cron string, seconds int64) {
		timetable, err := (&Spec{Cron: cron, Timezone: "Europe/Berlin"}).Timetable("a", "b", time.UTC)
		now := time.Unix(seconds%(1<<33), 0)
		if err == nil && !timetable.after(now).After(now) {
			t.Errorf("after %v it is due at %v", now, timetable.after(now))
		}
	})
}
