package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// files measures cp beside scp, and tail beside ssh with tail -f, as whole processes.
func files(b *bench) error {
	dir, err := b.folder("files")
	if err != nil {
		return err
	}
	r, err := b.startRelay("")
	if err != nil {
		return err
	}
	bots, err := r.addBots(botSpec{prefix: "files", count: 1, policy: readAndWrite(dir)})
	if err != nil {
		return err
	}
	ssh, err := b.startSSH()
	if err != nil {
		return err
	}
	f := &filesBench{bench: b, relay: r, ssh: ssh, bots: bots, folder: dir, size: sized[int64](b, 1e9, 1e8), rounds: sized(b, 3, 1)}
	if err := f.copies(); err != nil {
		return err
	}
	return f.tails()
}

type filesBench struct {
	*bench
	relay  *relay
	ssh    *sshServer
	bots   []*bot
	folder string
	size   int64
	rounds int
}

func checksum(r io.Reader, size int64) (uint32, error) {
	sum := crc32.NewIEEE()
	_, err := io.CopyBuffer(sum, io.LimitReader(r, size), make([]byte, 256<<10))
	return sum.Sum32(), err
}

// fill writes the benchmark's size of r to a file, and returns its checksum.
func (f *filesBench) fill(path string, r io.Reader) (uint32, error) {
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	sum, err := checksum(io.TeeReader(r, file), f.size)
	return sum, errors.Join(err, file.Sync(), file.Close())
}

func (f *filesBench) rate(took time.Duration) float64 { return float64(f.size) / 1e6 / took.Seconds() }

// timeCopy runs a command that makes the file copied, checks and removes that, and returns the megabytes a second.
// A copy is done once it is on the disk. edgectl sees to that itself, and scp's is synced for it.
func (f *filesBench) timeCopy(copied string, want uint32, env []string, argv ...string) (float64, error) {
	defer os.Remove(copied)
	start := time.Now()
	if _, err := f.output(env, argv...); err != nil {
		return 0, err
	}
	file, err := os.OpenFile(copied, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if err := file.Sync(); err != nil {
		return 0, err
	}
	took := time.Since(start)
	if got, err := checksum(file, f.size+1); err != nil || got != want {
		return 0, fmt.Errorf("the copy that %s made differs", argv[0])
	}
	return f.rate(took), nil
}

// copyingNoise is the trial of a copy by the command that argv gives. Each time the noise is new, so that no end has a part of it.
func (f *filesBench) copyingNoise(env []string, argv func(source, copied string) []string) trial {
	source, copied := filepath.Join(f.folder, "noise"), filepath.Join(f.folder, "copy")
	random := rand.NewChaCha8([32]byte{})
	return func() (float64, error) {
		want, err := f.fill(source, random)
		if err != nil {
			return 0, err
		}
		return f.timeCopy(copied, want, env, argv(source, copied)...)
	}
}

// readAndWrite is the policy of a bot that may copy to and from a folder.
func readAndWrite(folder string) string {
	return fmt.Sprintf("allow: {read: [%q], write: [%[1]q]}\n", folder)
}

func (f *filesBench) copies() error {
	source, copied := filepath.Join(f.folder, "noise"), filepath.Join(f.folder, "copy")
	want, err := f.fill(source, rand.NewChaCha8([32]byte{})) // it does not compress
	if err != nil {
		return err
	}
	defer os.Remove(source)
	copying := func(argv ...string) trial {
		return func() (float64, error) { return f.timeCopy(copied, want, f.relay.env, argv...) }
	}
	bot, scp := f.bots[0].name+":", []string{"scp", "-q", "-F", f.ssh.config}
	push := copying(f.edgectl, "cp", source, bot+copied)
	rates, err := alternate(f.rounds,
		push, copying(slices.Concat(scp, []string{source, "host:" + copied})...),
		copying(f.edgectl, "cp", bot+source, copied), copying(slices.Concat(scp, []string{"host:" + source, copied})...))
	if err != nil {
		return err
	}
	f.more(row{Name: "cp to a bot", Unit: "MB/s", Ours: rates[0], Peer: rates[1], PeerName: "scp, then sync", Target: 0.8})
	f.more(row{Name: "cp from a bot", Unit: "MB/s", Ours: rates[2], Peer: rates[3], PeerName: "scp, then sync", Target: 0.8})
	return f.pingDuring("cp", push)
}

// accessLog reads as the endless log of a web server.
type accessLog struct {
	bytes.Buffer
	random *rand.Rand
	lines  int
}

func (l *accessLog) Read(p []byte) (int, error) {
	for r := l.random; l.Len() < len(p); l.lines++ {
		fmt.Fprintf(&l.Buffer, `{"time":%d,"client":"10.%03d.%03d.%03d","method":"GET","path":"/orders/%07d","status":200,"bytes":%d,"trace":"%016x","agent":"till/4.%d (linux; arm64) pos-sync; shop build: stable"}`+"\n",
			1767225600000+int64(l.lines), r.IntN(256), r.IntN(256), r.IntN(256), r.IntN(1e7), 1000+r.IntN(9000), r.Uint64(), r.IntN(10))
	}
	return l.Buffer.Read(p)
}

// tails gives each side a log that is further ahead than it can read, so that the writer is not what is measured.
func (f *filesBench) tails() error {
	log := filepath.Join(f.folder, "access.log")
	source := &accessLog{random: rand.New(rand.NewPCG(1, 2))}
	want, err := f.fill(log, source)
	if err != nil {
		return err
	}
	// The last line is finished, so that nobody waits for its newline.
	if file, err := os.OpenFile(log, os.O_APPEND|os.O_WRONLY, 0); err != nil {
		return err
	} else if _, err := file.WriteString("\n"); errors.Join(err, file.Close()) != nil {
		return err
	}
	tailing := func(argv ...string) trial {
		return func() (float64, error) {
			cmd, start := f.command(f.relay.env, argv...), time.Now()
			out, err := cmd.StdoutPipe()
			if err == nil {
				err = cmd.Start()
			}
			if err != nil {
				return 0, err
			}
			got, err := checksum(out, f.size)
			took := time.Since(start)
			_, _ = cmd.Process.Kill(), cmd.Wait()
			if err != nil || got != want {
				return 0, fmt.Errorf("the lines that %s printed differ", argv[0])
			}
			return f.rate(took), nil
		}
	}
	ours := tailing(f.edgectl, "tail", f.bots[0].name, log, "-n", "all", "--no-prefix")
	rates, err := alternate(f.rounds, ours, tailing(f.ssh.argv("tail", "-n", "+1", "-f", log)...))
	if err != nil {
		return err
	}
	f.more(row{Name: "tail of a fast log", Unit: "MB/s", Ours: rates[0], Peer: rates[1], PeerName: "ssh tail -f", Target: 0.8})
	return f.pingDuring("tail", ours)
}

// pingDuring compares the median ping of a bot that is busy with work to that of the same bot idle.
func (f *filesBench) pingDuring(name string, work trial) error {
	ping := f.echoes(f.relay.Client, "ping", f.bots)
	pinging := func(ctx context.Context, fewest int) (float64, error) {
		var times []float64
		for n := 0; ctx.Err() == nil || n < fewest; n++ {
			took, err := timed(func() error { return ping(n) })()
			if err != nil {
				return 0, err
			}
			times = append(times, took)
			time.Sleep(10 * time.Millisecond)
		}
		return median(times), nil
	}
	briefly, cancel := context.WithTimeout(f.ctx, time.Second/2)
	defer cancel()
	idle, err := pinging(briefly, 15)
	if err != nil {
		return err
	}
	working, done := context.WithCancelCause(f.ctx)
	go func() {
		_, err := work()
		done(err)
	}()
	busy, err := pinging(working, 1)
	<-working.Done()
	if err == nil && !errors.Is(context.Cause(working), context.Canceled) {
		err = context.Cause(working)
	}
	f.less(row{Name: "ping during " + name, Unit: "ms", Ours: busy, Peer: idle, PeerName: "ping when idle"})
	return err
}
