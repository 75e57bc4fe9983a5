package syslog

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/http"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fields are those of a record that the tests look at.
type fields struct {
	Facility, Severity, App, Message string
	Sender                           string `json:"_sender"`
}

// collector is a listener with all that it has given.
type collector struct {
	*listener
	t        *testing.T
	records  []fields
	times    []time.Time
	dead     []pipe.Dead
	gaps     []string
	position []byte
	cancel   context.CancelFunc
}

// remove ends the collector. Close alone is a failure, after which it would try again.
func (c *collector) remove() {
	c.cancel()
	must(c.t, c.Close())
}

func listen(t *testing.T, k connector.Kind, address string) *collector {
	t.Helper()
	return resume(t, k, address, nil)
}

func resume(t *testing.T, k connector.Kind, address string, position []byte) *collector {
	t.Helper()
	s := k.New().(*spec)
	s.Listen = address
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	source, err := s.Open(ctx, connector.Machine{}, position)
	must(t, err)
	t.Cleanup(func() { _ = source.Close() })
	return &collector{listener: source.(*listener), t: t, cancel: cancel}
}

func (c *collector) readUntil(done func() bool) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Minute)
	defer cancel()
	for !done() {
		b, err := c.Read(ctx)
		if err != nil {
			c.t.Fatalf("%v, after %d records, dead %.100v, gaps %q", err, len(c.records), c.dead, c.gaps)
		}
		for _, record := range b.Records {
			var f fields
			must(c.t, json.Unmarshal(record, &f))
			c.records = append(c.records, f)
		}
		c.times, c.dead, c.gaps = append(c.times, b.Times...), append(c.dead, b.Dead...), append(c.gaps, b.Gaps...)
		if b.Position != nil {
			c.position = b.Position
		}
		if b.Ack != nil {
			must(c.t, b.Ack(ctx))
		}
	}
}

func (c *collector) readRecords(n int) {
	c.t.Helper()
	c.readUntil(func() bool { return len(c.records) >= n })
}

func (c *collector) dial(network string) net.Conn {
	c.t.Helper()
	conn, err := net.Dial(network, c.address)
	must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func send(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	must(t, err)
}

func waitFor(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// logTo sends the message that wantLogged expects with the real logger.
func logTo(t *testing.T, address string, flags ...string) {
	t.Helper()
	host, port, _ := net.SplitHostPort(address)
	args := append(flags, "-n", host, "-P", port, "-p", "local3.err", "-t", "till", "--id=7", `café "17" [closed]`)
	if out, err := exec.Command(testnet.Need(t, "logger"), args...).CombinedOutput(); err != nil {
		t.Fatalf("logger: %v: %s", err, out)
	}
}

var logged = fields{Facility: "local3", Severity: "err", App: "till", Message: `café "17" [closed]`, Sender: "127.0.0.1"}

func checkRecent(t *testing.T, at, began time.Time) {
	t.Helper()
	if at.Before(began.Add(-2*time.Second)) || at.After(time.Now()) {
		t.Errorf("a message sent at %v has the time %v", began, at)
	}
}

func (c *collector) wantLogged(n int, began time.Time) {
	c.t.Helper()
	c.readRecords(n)
	for i, got := range c.records {
		if got != logged {
			c.t.Errorf("record %d is %+v", i, got)
		}
		checkRecent(c.t, c.times[i], began)
	}
}

func TestLoggerIsHeardInEachOfItsWays(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only util-linux's logger can send to a port")
	}
	t.Parallel()
	c, began := listen(t, Kind(), testnet.FreeAddress(t)), time.Now()
	for _, standard := range []string{"--rfc3164", "--rfc5424"} {
		logTo(t, c.address, standard, "--udp")
		logTo(t, c.address, standard, "--tcp")
		logTo(t, c.address, standard, "--tcp", "--octet-count")
	}
	c.wantLogged(6, began)
}

func TestWhatRsyslogForwardsAndWritesIsRead(t *testing.T) {
	t.Parallel()
	c, began, dir := listen(t, Kind(), testnet.FreeAddress(t)), time.Now(), t.TempDir()
	_, port, _ := net.SplitHostPort(c.address)
	var rules string
	for _, template := range []string{"TraditionalForwardFormat", "ForwardFormat", "SyslogProtocol23Format"} {
		for _, way := range []string{`protocol="udp"`, `protocol="tcp"`, `protocol="tcp" tcp_framing="octet-counted"`} {
			rules += fmt.Sprintf("action(type=\"omfwd\" target=\"127.0.0.1\" port=%q template=\"RSYSLOG_%s\" %s)\n", port, template, way)
		}
	}
	files := []string{"TraditionalFileFormat", "FileFormat", "SyslogProtocol23Format"}
	for _, template := range files {
		rules += fmt.Sprintf("action(type=\"omfile\" file=%q template=\"RSYSLOG_%s\")\n", filepath.Join(dir, template), template)
	}
	logTo(t, testnet.Rsyslog(t, rules), "--tcp", "--rfc3164")
	c.readRecords(9)
	for i := range c.records {
		// In RFC 5424, rsyslog keeps the space that followed the tag.
		c.records[i].Message = strings.TrimPrefix(c.records[i].Message, " ")
	}
	c.wantLogged(9, began)

	for _, template := range files {
		var text []byte
		waitFor(t, template, func() bool {
			text, _ = os.ReadFile(filepath.Join(dir, template))
			return bytes.HasSuffix(text, []byte("\n"))
		})
		for timed, err := range format.SplitTimed(text, format.Options{Format: format.Syslog}) {
			must(t, err)
			var got fields
			must(t, json.Unmarshal(timed.Record, &got))
			if got.App != logged.App || strings.TrimPrefix(got.Message, " ") != logged.Message {
				t.Errorf("%s: %q gave %s", template, text, timed.Record)
			}
			checkRecent(t, timed.Time, began)
		}
	}
}

func TestABadMessageIsOneDeadLetterAndTheConnectionGoesOn(t *testing.T) {
	t.Parallel()
	c, long := listen(t, Kind(), testnet.FreeAddress(t)), "<13>"+strings.Repeat("x", 3*maxMessage)
	conn := c.dial("tcp")
	send(t, conn, long+"\n<13>a\r\n\n"+strconv.Itoa(len(long))+" "+long+"7 <13>b\nc<13>d\x0012 apples\n99 <13>cut")
	must(t, conn.Close())
	c.readUntil(func() bool { return len(c.dead) == 4 })
	var got []string
	for _, record := range c.records {
		got = append(got, record.Message)
	}
	for _, dead := range c.dead {
		got = append(got, dead.Reason[:18])
	}
	if want := []string{"a", "b\nc", "d", "the message is lon", "the message is lon", "this is not syslog", "the connection end"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// lost adds up the counts in a gap or a warning.
func lost(text string) (sum int) {
	for _, match := range regexp.MustCompile(`: (\d+)`).FindAllStringSubmatch(text, -1) {
		n, _ := strconv.Atoi(match[1])
		sum += n
	}
	return sum
}

func TestEachDatagramIsStoredOrCounted(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux counts the kernel's drops")
	}
	t.Parallel()
	const sent = 3000
	c := listen(t, kind(limits{connections: 1, queue: 8 * overhead, idle: time.Hour}), testnet.FreeAddress(t))
	must(t, c.sockets.udp.SetReadBuffer(1))
	conn := c.dial("udp")
	for range sent {
		send(t, conn, "<13>hello")
	}
	c.readUntil(func() bool { return len(c.records)+lost(c.warning) >= sent })
	if len(c.records)+lost(c.warning) != sent || len(c.gaps) == 0 {
		t.Errorf("%d records, the warning %q, and the gaps %q", len(c.records), c.warning, c.gaps)
	}
}

func TestTheKernelsDropsAreCountedWithoutAnotherDatagram(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux counts the kernel's drops")
	}
	udp, err := connector.Machine{}.ListenUDP(t.Context(), testnet.FreeAddress(t))
	must(t, err)
	defer udp.Close()
	must(t, udp.SetReadBuffer(1))
	conn, err := net.Dial("udp", udp.LocalAddr().String())
	must(t, err)
	defer conn.Close()
	for range 100 {
		send(t, conn, "<13>hello")
	}
	waitFor(t, "the drops", func() bool {
		drops, known := kernelDrops(udp)
		return known && drops > 50 && drops < 100
	})
}

func TestAFullQueueHoldsATCPSenderBackAndLosesNothing(t *testing.T) {
	t.Parallel()
	c := listen(t, kind(limits{connections: 1, queue: 4 * overhead, idle: time.Hour}), testnet.FreeAddress(t))
	send(t, c.dial("tcp"), strings.Repeat("<13>hello\n", 500))
	c.readRecords(500)
	if len(c.gaps) > 0 {
		t.Errorf("gaps: %q", c.gaps)
	}
}

func TestAConnectionPastTheLimitIsRefusedAndCounted(t *testing.T) {
	t.Parallel()
	c := listen(t, kind(limits{connections: 1, queue: 1 << 20, idle: time.Hour}), testnet.FreeAddress(t))
	send(t, c.dial("tcp"), "<13>first\n")
	c.readRecords(1)
	_, _ = io.ReadAll(c.dial("tcp"))
	c.readUntil(func() bool { return slices.Contains(c.gaps, "TCP connections refused at the limit: 1") })
}

func TestAnIdleConnectionIsClosed(t *testing.T) {
	t.Parallel()
	c := listen(t, kind(limits{connections: 1, queue: 1 << 20, idle: 10 * time.Millisecond}), testnet.FreeAddress(t))
	conn := c.dial("tcp")
	must(t, conn.SetReadDeadline(time.Now().Add(2*time.Minute)))
	_, err := io.ReadAll(conn)
	must(t, err)
}

// lingering returns a Kind whose ports stay open that long with no listener.
func lingering(linger time.Duration) connector.Kind {
	return kind(limits{connections: 8, queue: 1 << 20, idle: time.Hour, linger: linger})
}

func (c *collector) messages() (all []string) {
	for _, record := range c.records {
		all = append(all, record.Message)
	}
	return all
}

func (p *port) isShut() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sockets == nil
}

func TestAChangeOfCollectorLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	k := lingering(time.Hour)
	first := listen(t, k, testnet.FreeAddress(t))
	tcp, udp := first.dial("tcp"), first.dial("udp")
	readUnacknowledged := func(text string) *pipe.Batch {
		send(t, tcp, "<13>"+text+"\n")
		b, err := first.Read(t.Context())
		must(t, err)
		return b
	}
	stored := readUnacknowledged("stored, though the write seemed to fail")
	readUnacknowledged("in a trial")
	first.remove()
	send(t, udp, "<13>between the two")

	next := resume(t, k, first.address, stored.Position)
	next.readRecords(2)
	send(t, tcp, "<13>on the same connection\n")
	next.readRecords(3)
	if want := []string{"in a trial", "between the two", "on the same connection"}; !slices.Equal(next.messages(), want) || len(next.gaps) > 0 {
		t.Errorf("got %q, and the gaps %q", next.messages(), next.gaps)
	}
	if len(next.unstored) > 0 {
		t.Errorf("%d stored messages are still held", len(next.unstored))
	}
}

func TestAPortThatWasShutKeepsItsMessagesAndReportsAGap(t *testing.T) {
	t.Parallel()
	k := lingering(0)
	first := listen(t, k, testnet.FreeAddress(t))
	conn := first.dial("tcp")
	send(t, conn, "<13>stored\n")
	first.readRecords(1)
	send(t, conn, "<13>waiting\n")
	_, err := first.Read(t.Context())
	must(t, err)
	first.remove()
	waitFor(t, "the port to be shut", first.isShut)

	next := resume(t, k, first.address, first.position)
	next.readRecords(1)
	if !slices.Equal(next.messages(), []string{"waiting"}) || len(next.gaps) != 1 {
		t.Errorf("got %q, and the gaps %q", next.messages(), next.gaps)
	}
	next.remove()
	waitFor(t, "the port to be shut", next.isShut)

	// A Kind lasts as long as its process.
	restarted := resume(t, Kind(), first.address, next.position)
	restarted.readUntil(func() bool { return len(restarted.gaps) == 1 })
}

func TestACollectorThatFailsKeepsItsPort(t *testing.T) {
	t.Parallel()
	k := lingering(0)
	failed := listen(t, k, testnet.FreeAddress(t))
	must(t, failed.Close())
	send(t, failed.dial("tcp"), "<13>meanwhile\n")
	waitFor(t, "the message to be queued", func() bool {
		isEmpty := failed.tcpRoom.TryAcquire(failed.limits.queue)
		if isEmpty {
			failed.tcpRoom.Release(failed.limits.queue)
		}
		return !isEmpty
	})
	listen(t, k, failed.address).readRecords(1)
}

func TestALingeringPortGoesAtOnceToACollectorThatNeedsIt(t *testing.T) {
	t.Parallel()
	k := lingering(time.Hour)
	first := listen(t, k, testnet.FreeAddress(t))
	must(t, first.Close())
	if _, err := http.Bind(t.Context(), connector.Machine{}, first.address); err == nil {
		t.Fatal("a collector that has only failed lost its port")
	}
	first.remove()
	respelled := listen(t, k, strings.Replace(first.address, "127.0.0.1", "[::ffff:127.0.0.1]", 1))
	respelled.remove()
	source, err := http.Listen(t.Context(), connector.Machine{}, first.address, nil)
	must(t, err)
	must(t, source.Close())
}

// forbidding is a machine whose owner allows no port.
type forbidding struct{ connector.Machine }

func (forbidding) AdmitListen(string) error { return os.ErrPermission }

func TestALingeringPortIsShutOnceItsOwnerForbidsIt(t *testing.T) {
	t.Parallel()
	k := lingering(time.Hour)
	first := listen(t, k, testnet.FreeAddress(t))
	s := k.New().(*spec)
	s.Listen = first.address
	if _, err := s.Open(t.Context(), connector.Machine{}, nil); err == nil || !strings.Contains(err.Error(), "another collector") {
		t.Errorf("a second listener gives %v", err)
	}
	first.remove()
	if _, err := s.Open(t.Context(), forbidding{}, nil); !errors.Is(err, os.ErrPermission) || !first.isShut() {
		t.Errorf("got %v, and shut is %v", err, first.isShut())
	}
}

func FuzzFramesIgnoreHowTheStreamIsCut(f *testing.F) {
	f.Add([]byte("<13>a\n7 <13>b\nc<13>d\x0012 apples\n999999999 <13>cut"))
	frames := func(t *testing.T, r io.Reader) (all []string) {
		var frames framer
		scanner := bufio.NewScanner(r)
		scanner.Buffer(nil, maxFrame)
		scanner.Split(frames.split)
		for scanner.Scan() {
			if scanner.Text() != "" {
				all = append(all, fmt.Sprint(scanner.Text(), frames.fault))
			}
		}
		must(t, scanner.Err())
		return all
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		whole, pieces := frames(t, bytes.NewReader(data)), frames(t, iotest.OneByteReader(bytes.NewReader(data)))
		if !slices.Equal(whole, pieces) {
			t.Fatalf("%q gave %q whole, and %q in pieces", data, whole, pieces)
		}
	})
}
