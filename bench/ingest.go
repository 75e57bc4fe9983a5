package main

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	ps "github.com/shirou/gopsutil/v4/process"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// jsonLog is a file of JSON lines, alone in its folder.
type jsonLog struct {
	path  string
	lines int
	size  int64
	sum   uint32
}

func (b *bench) writeLog(lines int) (*jsonLog, error) {
	dir, err := b.folder("log")
	if err != nil {
		return nil, err
	}
	log, sum := &jsonLog{path: filepath.Join(dir, "access.log"), lines: lines}, crc32.NewIEEE()
	file, err := os.Create(log.path)
	if err != nil {
		return nil, err
	}
	in := bufio.NewReader(&accessLog{random: rand.New(rand.NewPCG(1, 2))})
	out := bufio.NewWriterSize(io.MultiWriter(file, sum), 1<<20)
	for range lines {
		line, _ := in.ReadSlice('\n') // the log has no end
		_, _ = out.Write(line)        // Flush says what failed
		log.size += int64(len(line))
	}
	err = errors.Join(out.Flush(), file.Sync(), file.Close())
	log.sum = sum.Sum32()
	return log, err
}

// shipper is a relay and one bot that may read a log.
type shipper struct {
	*relay
	bots []*bot
	log  *jsonLog
}

func (b *bench) startShipper(log *jsonLog) (*shipper, error) {
	r, err := b.startRelay("")
	if err != nil {
		return nil, err
	}
	return r.addShipper(log)
}

func (r *relay) addShipper(log *jsonLog) (*shipper, error) {
	bots, err := r.addBots(botSpec{prefix: "shipper", count: 1, policy: fmt.Sprintf("allow: {read: [%q]}\n", filepath.Dir(log.path))})
	return &shipper{r, bots, log}, err
}

// stop leaves the machine to the next trial, which the lake writer would otherwise share it with.
func (s *shipper) stop() {
	s.bots[0].kill()
	s.process.kill()
}

// ship returns the lines a second from the apply until the last is on the relay's disk.
func (s *shipper) ship() (float64, error) {
	start := time.Now()
	text := fmt.Sprintf("collectors: {log: {bots: shipper0, stream: access, file: {path: %q, format: json}}}", s.log.path)
	if _, err := s.Apply(s.bench.ctx, fleet.ApplyRequest{Text: text}); err != nil {
		return 0, err
	}
	err := s.bench.await(s.process, func() error {
		streams, err := s.Streams(s.bench.ctx)
		if !slices.ContainsFunc(streams, func(at fleet.Stream) bool { return at.Name == "access" && at.LastSeq >= uint64(s.log.lines) }) {
			return errors.Join(err, errors.New("some lines have not arrived"))
		}
		return nil
	})
	return float64(s.log.lines) / time.Since(start).Seconds(), err
}

func (s *shipper) verify() error {
	var sum uint32
	for record, err := range s.Read(s.bench.ctx, "access", client.ReadOptions{}) {
		if err != nil {
			return err
		}
		sum = crc32.Update(crc32.Update(sum, crc32.IEEETable, record.Data), crc32.IEEETable, []byte{'\n'})
	}
	if sum != s.log.sum {
		return errors.New("the stream differs from the log")
	}
	return nil
}

// ingest measures JSON lines from a file on a bot to the relay's disk, beside rsyslog.
func ingest(b *bench) error {
	log, err := b.writeLog(sized(b, 1_000_000, 200_000))
	if err != nil {
		return err
	}
	ours := func() (float64, error) {
		s, err := b.startShipper(log)
		if err != nil {
			return 0, err
		}
		defer s.stop()
		rate, err := s.ship()
		if err != nil {
			return 0, err
		}
		return rate, s.verify()
	}
	rates, err := alternate(sized(b, 3, 1), ours, func() (float64, error) { return b.rsyslog(log) })
	if err != nil {
		return err
	}
	b.more(row{Name: "ingest", Unit: "records/s", Ours: rates[0], Peer: rates[1], PeerName: "rsyslog imfile, RELP on TLS", Target: 2})

	s, err := b.startShipper(log)
	if err != nil {
		return err
	}
	return (&filesBench{bench: b, relay: s.relay, bots: s.bots}).pingDuring("an upload", s.ship)
}

// backlog compares the most memory that each end takes over a log, and over one ten times as long.
func backlog(b *bench) error {
	var peaks [2][2]float64
	small := sized(b, 1_000_000, 200_000)
	for i, lines := range []int{small, 10 * small} {
		log, err := b.writeLog(lines)
		if err != nil {
			return err
		}
		s, err := b.startShipper(log)
		if err != nil {
			return err
		}
		ends := []func() float64{watchMemory(s.bots[0].process), watchMemory(s.process)}
		if _, err = s.ship(); err == nil {
			_, err = s.FlushLake(b.ctx, "access") // a short log would otherwise leave the lake writer idle
		}
		for end, peak := range ends {
			peaks[end][i] = peak()
		}
		if err == nil {
			err = s.verify()
		}
		b.cleanUp()
		if err != nil {
			return err
		}
	}
	for end, name := range []string{"bot", "relay"} {
		b.less(row{Name: fmt.Sprintf("%s's memory, backlog of %d", name, 10*small), Unit: "MB", Ours: peaks[end][1], Peer: peaks[end][0], PeerName: tenth})
	}
	return nil
}

// tenth names the peer of a row that compares two sizes.
const tenth = "a tenth of that"

// watchMemory samples what a process has resident until peak is called, which returns the most, in MB.
func watchMemory(p *process) (peak func() float64) {
	stop, most := make(chan struct{}), make(chan uint64)
	go func() {
		var seen uint64
		for watched := (&ps.Process{Pid: int32(p.Process.Pid)}); ; {
			if memory, err := watched.MemoryInfo(); err == nil {
				seen = max(seen, memory.RSS)
			}
			select {
			case <-time.After(10 * time.Millisecond):
			case <-stop:
				most <- seen
				return
			}
		}
	}()
	return func() float64 {
		close(stop)
		return float64(<-most) / 1e6
	}
}
