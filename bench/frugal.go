package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	ps "github.com/shirou/gopsutil/v4/process"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transport"
)

// goodLine is a mobile connection that loses nothing.
var goodLine = testnet.Line{BitsPerSecond: 20e6, RoundTrip: 100 * time.Millisecond}

const budget = "the budget"

// frugal measures what quiet bots cost their owners, each under its shell and on a path of its own.
func frugal(b *bench) error {
	bots := []quietBot{
		{name: "a line a second", files: 1, megabytesADay: 35, kibibytesALine: 5},
		{name: "a line a second, 10,000 files", files: 10_000, megabytesADay: 35, kibibytesALine: 5},
		{name: "a line a second, metered", files: 1, metered: true, megabytesADay: 10, kibibytesALine: 1},
		{name: "idle"},
		{name: "idle, metered", metered: true, megabytesADay: 1},
	}
	if b.quick {
		b.notef("a metered bot may be silent for longer than -quick lasts, so its rows are left out")
		bots = slices.DeleteFunc(bots, func(q quietBot) bool { return q.metered })
	}
	var experiments []experiment
	for _, each := range bots {
		experiments = append(experiments, experiment{each.name, each.prepare})
	}
	return b.sideBySide(append(experiments, cappedCopy(upward), cappedCopy(downward))...)
}

// quietBot is a bot that collects one line a second, or nothing.
type quietBot struct {
	name string
	// files is how many its collector follows, of which one grows. With none it has no collector.
	files   int
	metered bool
	// megabytesADay and kibibytesALine are its budgets, if it has them.
	megabytesADay, kibibytesALine float64
}

func (q quietBot) prepare(b *bench) (func() error, error) {
	s, err := b.startSite(goodLine)
	if err != nil {
		return nil, err
	}
	log := &salesLog{random: rand.New(rand.NewPCG(1, 2)), unseen: map[string]bool{}}
	if log.folder, err = b.folder("log"); err != nil {
		return nil, err
	}
	for file := range q.files {
		if err := log.add(file); err != nil {
			return nil, err
		}
	}
	policy := fmt.Sprintf("allow: {read: [%q]}\n", log.folder)
	if q.metered {
		policy += "network: {metered: true}\n"
	}
	shell, err := s.addFarBot(botSpec{prefix: "till", policy: policy, program: []string{b.edgectl, "bot", "shell"}})
	if err != nil {
		return nil, err
	}
	if q.files > 0 {
		text := fmt.Sprintf("collectors: {sales: {bots: %s, stream: sales, file: {path: %q, format: json}}}", shell.name, filepath.Join(log.folder, "*.log"))
		if _, err := s.Apply(b.ctx, fleet.ApplyRequest{Text: text}); err != nil {
			return nil, err
		}
	}
	// The many files' first lines must not fall into the window.
	if q.files > 1 {
		if err := log.awaitArrival(s.relay); err != nil {
			return nil, err
		}
	}
	return func() error { return q.measure(s, shell, log) }, nil
}

func (q quietBot) measure(s *site, shell *bot, log *salesLog) error {
	b := s.bench
	// The window is a whole number of the periods that cost most: heartbeats, reports and metered uploads.
	warmUp, window := sized(b, 20, 3), sized(b, 120, 20)
	if q.metered && q.files == 0 {
		warmUp, window = 40, int(5*transport.MeteredQuietUDP/time.Second)
		if err := s.finishProbing(shell); err != nil {
			return err
		}
	}
	var used shownTraffic
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	// live returns the bytes on the path and on the disk so far, after some more seconds.
	live := func(seconds int) (network, disk int64, err error) {
		for range seconds {
			if q.files > 0 {
				if err := log.add(0); err != nil {
					return 0, 0, err
				}
			}
			select {
			case <-ticker.C:
			case <-b.ctx.Done():
				return 0, 0, b.ctx.Err()
			}
			if err := used.look(s, shell); err != nil {
				return 0, 0, err
			}
		}
		network = s.path.Bytes()
		disk, err = diskWrites(&ps.Process{Pid: int32(shell.Process.Pid)})
		return network, disk, err
	}
	networkBefore, diskBefore, err := live(warmUp)
	if err != nil {
		return err
	}
	network, disk, err := live(window)
	if err != nil {
		return err
	}
	// A bot that had lost its link would be cheap for the wrong reason.
	if _, err := s.Bots(b.ctx, shell.name+",status=online"); err != nil {
		return err
	}
	if q.files > 0 {
		if err := log.verify(s.relay); err != nil {
			return err
		}
	}

	day := row{Name: "frugal: " + q.name + ": network", Unit: "MB/day", Peer: q.megabytesADay, PeerName: budget, Target: 1}
	day.Ours = float64(network-networkBefore) / float64(window) * 86400 / 1e6
	if day.Peer == 0 {
		day.Peer, day.PeerName, day.Target = 2.1, "version 0.1.0, as recorded", 0
	}
	if day.Ours == 0 {
		return errors.New("nothing crossed the path, so the window is too short")
	}
	b.less(day)
	used.addRow(b, "frugal: "+q.name)
	if q.files == 0 {
		return nil
	}
	if disk == diskBefore {
		return fmt.Errorf("no write to a disk was counted; set TMPDIR to a folder that is on one, which %s may not be", os.TempDir())
	}
	written := float64(disk-diskBefore) / float64(window) / 1024
	b.less(row{Name: "frugal: " + q.name + ": disk", Unit: "KiB/line", Ours: written, Peer: q.kibibytesALine, PeerName: budget, Target: 1})
	return nil
}

// finishProbing has the relay send a bot enough packets for QUIC to find the path's MTU. That
// costs a few kilobytes once for each link, and on a quiet one would fall into the window.
func (s *site) finishProbing(far *bot) error {
	for range 50 {
		if _, err := s.Send(s.bench.ctx, client.Request{Target: far.name, Action: "ping"}); err != nil {
			return err
		}
	}
	return nil
}

// shownTraffic compares the bytes that `bots show` gives with those on the path. A bot
// tells its count only now and then, so the two are compared just after it has.
type shownTraffic struct {
	looks int
	told  int64
	// counted is what the path had carried when told last changed, or 0 if it never has.
	counted int64
}

func (u *shownTraffic) look(s *site, far *bot) error {
	shown, err := s.Bot(s.bench.ctx, far.name)
	if err != nil || shown.Traffic == nil {
		return err
	}
	told := shown.Traffic.Month.Plus(shown.Traffic.LastMonth).Both()
	if told != u.told && u.looks > 0 {
		u.counted = s.path.Bytes()
	}
	u.told = told
	u.looks++
	return nil
}

// addRow gives the smaller count over the larger, since too much is as wrong as too little.
func (u *shownTraffic) addRow(b *bench, name string) {
	if u.counted == 0 {
		return
	}
	told, counted := float64(u.told)/1e3, float64(u.counted)/1e3
	ratio := min(told, counted) / max(told, counted)
	b.rows = append(b.rows, row{Name: name + ": used, by bots show", Unit: "kB", Ours: told, Peer: counted, PeerName: "the path's count", Ratio: ratio, Target: 0.9})
}

// diskWrites returns the bytes that a process and those below it have had the kernel write, which are whole pages.
func diskWrites(p *ps.Process) (int64, error) {
	counters, err := p.IOCounters()
	if err != nil {
		return 0, err
	}
	children, err := p.Children()
	if err != nil {
		return 0, err
	}
	sum := int64(counters.DiskWriteBytes)
	for _, child := range children {
		more, err := diskWrites(child)
		if err != nil {
			return 0, err
		}
		sum += more
	}
	return sum, nil
}

// salesLog is a folder of a till's logs.
type salesLog struct {
	folder string
	random *rand.Rand
	// unseen has the lines that were written, until verify finds them.
	unseen map[string]bool
}

// add appends a line, of 96 bytes with its newline, to a file.
func (l *salesLog) add(file int) error {
	line := fmt.Sprintf(`{"time":%q,"level":"info","sale":"%011x","total":%d.%02d,"ms":%d}`,
		time.Now().UTC().Add(time.Duration(l.random.IntN(1000))*time.Millisecond).Format("2006-01-02T15:04:05.000Z"),
		l.random.Int64N(1<<44), 100+l.random.IntN(900), l.random.IntN(100), 100+l.random.IntN(900))
	l.unseen[line] = true
	out, err := os.OpenFile(filepath.Join(l.folder, fmt.Sprintf("till-%d.log", file)), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = out.WriteString(line + "\n")
	return errors.Join(err, out.Close())
}

func (l *salesLog) awaitArrival(r *relay) error { return r.awaitRecords("sales", len(l.unseen)) }

// verify waits for the last line, and checks that the stream has each one once.
func (l *salesLog) verify(r *relay) error {
	if err := l.awaitArrival(r); err != nil {
		return err
	}
	for record, err := range r.Read(r.bench.ctx, "sales", client.ReadOptions{}) {
		if err != nil {
			return err
		}
		if !l.unseen[string(record.Data)] {
			return fmt.Errorf("%s arrived twice, or was never written", record.Data)
		}
		delete(l.unseen, string(record.Data))
	}
	if len(l.unseen) > 0 {
		return fmt.Errorf("%d lines did not arrive", len(l.unseen))
	}
	return nil
}
