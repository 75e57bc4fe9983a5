package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	ps "github.com/shirou/gopsutil/v4/process"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// shipper is a relay and one bot that may read a log.
type shipper struct {
	*relay
	bots []*bot
	log  *logFile
}

func (b *bench) startShipper(log *logFile) (*shipper, error) {
	r, err := b.startRelay("")
	if err != nil {
		return nil, err
	}
	return r.addShipper(log)
}

func (r *relay) addShipper(log *logFile) (*shipper, error) {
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
	keys := fmt.Sprintf("file: {path: %q, format: %s}", s.log.path, s.log.format)
	if s.log.mask != "" {
		keys += ", mask: " + s.log.mask
	}
	text := fmt.Sprintf("collectors: {log: {bots: shipper0, stream: access, %s}}", keys)
	if _, err := s.Apply(s.bench.ctx, fleet.ApplyRequest{Text: text}); err != nil {
		return 0, err
	}
	err := s.awaitRecords("access", s.log.lines)
	return float64(s.log.lines) / time.Since(start).Seconds(), err
}

// awaitRecords waits until a stream has so many records on the relay's disk.
func (r *relay) awaitRecords(stream string, count int) error {
	return r.bench.await(r.process, func() error {
		streams, err := r.Streams(r.bench.ctx)
		if !slices.ContainsFunc(streams, func(at fleet.Stream) bool { return at.Name == stream && at.LastSeq >= uint64(count) }) {
			return errors.Join(err, errors.New("some lines have not arrived"))
		}
		return nil
	})
}

// verify compares each record of the stream with its line.
func (s *shipper) verify() error {
	if s.log.format == "combined" {
		return s.verifyRequests()
	}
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

func (s *shipper) verifyRequests() error {
	next, count := nginxRequests(), 0
	for record, err := range s.Read(s.bench.ctx, "access", client.ReadOptions{}) {
		if err != nil {
			return err
		}
		var got nginxRequest
		if err := json.Unmarshal(record.Data, &got); err != nil {
			return err
		}
		want := next()
		if s.log.mask != "" {
			if got.Address == want.Address || strings.Contains(got.Path, plantedCard) || strings.Contains(got.Path, plantedEmail) {
				return fmt.Errorf("the mask let through %s", record.Data)
			}
			got.Address, want.Address = "", ""
			got.Path, _, _ = strings.Cut(got.Path, "&")
			want.Path, _, _ = strings.Cut(want.Path, "&")
		}
		if got != want {
			return fmt.Errorf("the stream has %+v, and the log %+v", got, want)
		}
		count++
	}
	if count != s.log.lines {
		return fmt.Errorf("the stream has %d of %d lines", count, s.log.lines)
	}
	return nil
}

// shipping is the trial of a log's lines a second to the relay's disk or, with toLake, until all are in Parquet.
func (b *bench) shipping(log *logFile, toLake bool) trial {
	return func() (float64, error) {
		s, err := b.startShipper(log)
		if err != nil {
			return 0, err
		}
		defer s.stop()
		start := time.Now()
		rate, err := s.ship()
		if err == nil && toLake {
			_, err = s.FlushLake(b.ctx, "access")
			rate = float64(log.lines) / time.Since(start).Seconds()
		}
		if err != nil {
			return 0, err
		}
		return rate, s.verify()
	}
}

// ingestNginx measures nginx's lines, parsed on the bot, beside Fluent Bit's regex parser, which masks nothing.
func ingestNginx(b *bench, lines, rounds int) error {
	log, err := b.writeNginxLog(lines)
	if err != nil {
		return err
	}
	masked := *log
	masked.mask = "[card, email, ip]"
	rates, err := alternate(rounds, b.shipping(log, false), b.shipping(&masked, false), func() (float64, error) { return b.fluentBit(log) })
	if err != nil {
		return err
	}
	const peer = "Fluent Bit, regex parser"
	b.more(row{Name: "ingest, nginx", Unit: "records/s", Ours: rates[0], Peer: rates[2], PeerName: peer, Target: 2})
	b.more(row{Name: "ingest, nginx, masked", Unit: "records/s", Ours: rates[1], Peer: rates[2], PeerName: peer, Target: 1})
	return nil
}

// ingest measures lines from a file on a bot to the relay's disk, beside Fluent Bit, or rsyslog if that is not installed.
func ingest(b *bench) error {
	lines, rounds := sized(b, 1_000_000, 200_000), sized(b, 3, 1)
	log, err := b.writeLog(lines)
	if err != nil {
		return err
	}
	peer, peerName := b.fluentBit, "Fluent Bit, tail to forward"
	_, missing := exec.LookPath(fluentBitProgram)
	if missing != nil {
		b.notef("%s is not on PATH, so the peer is rsyslog, which is far slower, and nginx's lines are left out", fluentBitProgram)
		peer, peerName = b.rsyslog, "rsyslog imfile, RELP on TLS"
	}
	rates, err := alternate(rounds, b.shipping(log, false), b.shipping(log, true), func() (float64, error) { return peer(log) })
	if err != nil {
		return err
	}
	b.more(row{Name: "ingest", Unit: "records/s", Ours: rates[0], Peer: rates[2], PeerName: peerName, Target: 2})
	b.more(row{Name: "ingest, until all is in Parquet", Unit: "records/s", Ours: rates[1], Peer: rates[2], PeerName: peerName, Target: 2})
	if missing == nil {
		if err := ingestNginx(b, lines, rounds); err != nil {
			return err
		}
	}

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
