// Package traffic owns the count of the bytes that a machine has exchanged with the relay.
// The bot and its shell are two processes, so each keeps a file, and a reader adds them up.
package traffic

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/transport"
)

// The files of the two counts, in the bot's folder.
const (
	BotFile   = "traffic.json"
	ShellFile = "shell-traffic.json"
)

const (
	format = 1
	// keptDays covers two months, and some dates that a wrong clock gave.
	keptDays = 70
	// A count is saved after saveEvery. It is saved sooner once saveBytes, and one in saveShare
	// of the day's bytes, are unsaved. So even a day of gigabytes takes only some 200 writes.
	saveEvery            = time.Hour
	saveBytes, saveShare = 256 << 10, 20
	leastGap             = 5 * time.Second
)

// days holds the bytes of each date, in UTC.
type days map[string]fleet.Bytes

type saved struct {
	Format int  `json:"format"`
	Days   days `json:"days"`
}

// readDays returns nil for a file that is missing or damaged.
func readDays(path string) (days, error) {
	s, err := disk.ReadJSON[saved](path, format)
	if err != nil {
		return nil, err
	}
	return s.Days, nil
}

// sum returns what the counts add up to at a time.
func sum(now time.Time, counts ...days) *fleet.Traffic {
	const month = "2006-01-"
	now = now.UTC()
	t := &fleet.Traffic{Date: now.Format(time.DateOnly)}
	thisMonth, lastMonth := now.Format(month), now.AddDate(0, 0, -now.Day()).Format(month)
	for _, count := range counts {
		t.Day = t.Day.Plus(count[t.Date])
		for date, bytes := range count {
			if strings.HasPrefix(date, thisMonth) {
				t.Month = t.Month.Plus(bytes)
			} else if strings.HasPrefix(date, lastMonth) {
				t.LastMonth = t.LastMonth.Plus(bytes)
			}
		}
	}
	return t
}

// Read returns what has been saved in a bot's folder, or nil if its bot has saved nothing.
func Read(dir string, now time.Time) *fleet.Traffic {
	bot, err := readDays(filepath.Join(dir, BotFile))
	if err != nil {
		return nil
	}
	shell, _ := readDays(filepath.Join(dir, ShellFile)) // a bot need not have a shell
	return sum(now, bot, shell)
}

// Ledger is one process's count.
type Ledger struct {
	// Counter is for the process's dialers.
	Counter transport.Counter

	path string

	// saving is held across a write, so that a slow disk does not hold mu.
	saving sync.Mutex

	mu   sync.Mutex
	days days
	// entered is how much of the counter's total is in days.
	entered fleet.Bytes
	unsaved int64
	tried   time.Time
}

// Open goes on with the count in a file. If that cannot be read, the count starts from nothing, and the error says why.
func Open(dir, file string) (*Ledger, error) {
	l := &Ledger{path: filepath.Join(dir, file), days: days{}}
	earlier, err := readDays(l.path)
	maps.Copy(l.days, earlier)
	return l, err
}

// enterLocked puts the latest bytes down to the present date, and returns that date's.
func (l *Ledger) enterLocked(now time.Time) fleet.Bytes {
	total, date := l.Counter.Total(), now.UTC().Format(time.DateOnly)
	added := total.Minus(l.entered)
	l.entered = total
	l.unsaved += added.Both()
	l.days[date] = l.days[date].Plus(added)
	if len(l.days) > keptDays {
		others := slices.DeleteFunc(slices.Sorted(maps.Keys(l.days)), func(other string) bool { return other == date })
		delete(l.days, others[0])
	}
	return l.days[date]
}

// Traffic returns the bot's count as it is now, with what its shell has saved.
func (l *Ledger) Traffic(now time.Time) *fleet.Traffic {
	shell, _ := readDays(filepath.Join(filepath.Dir(l.path), ShellFile)) // a bot need not have a shell
	l.mu.Lock()
	defer l.mu.Unlock()
	l.enterLocked(now)
	return sum(now, l.days, shell)
}

// SaveIfDue is to be called often.
func (l *Ledger) SaveIfDue(now time.Time) {
	l.mu.Lock()
	today := l.enterLocked(now)
	gap := now.Sub(l.tried)
	isDue := gap >= saveEvery || gap >= leastGap && l.unsaved >= max(saveBytes, today.Both()/saveShare)
	l.mu.Unlock()
	if isDue {
		l.Save(now)
	}
}

// Save writes the count, if it has changed. After a failure it stays in memory, and is tried again when next due.
func (l *Ledger) Save(now time.Time) {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	l.enterLocked(now)
	s, unsaved := &saved{format, maps.Clone(l.days)}, l.unsaved
	if unsaved != 0 {
		l.tried = now
	}
	l.mu.Unlock()
	if unsaved == 0 || disk.WriteCheckedJSON(l.path, s) != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsaved -= unsaved
}
