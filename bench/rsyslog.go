package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// The receiver acknowledges from memory and syncs each batch afterwards, which is less than the relay
// promises: to sync first, it would have to sync each line by itself. One worker keeps the lines in order,
// and smaller windows were slower.
const (
	rsyslogQueue = `global(workDirectory="%[1]s")
main_queue(queue.type="FixedArray" queue.size="200000" queue.dequeueBatchSize="8192" queue.workerThreads="1")
template(name="line" type="string" string="%%rawmsg%%\n")
template(name="bare" type="string" string="%%rawmsg%%")
`
	rsyslogReceiver = rsyslogQueue + `module(load="imrelp" tls.tlslib="openssl")
ruleset(name="store" parser="rsyslog.rfc5424" queue.type="FixedArray" queue.size="200000" queue.dequeueBatchSize="8192" queue.workerThreads="1") {
  action(type="omfile" file="%[3]s" template="line" sync="on" ioBufferSize="4m")
}
input(type="imrelp" address="127.0.0.1" port="%[2]s" ruleset="store" flowControl="full" tls="on" tls.myCert="%[1]s/cert.pem" tls.myPrivKey="%[1]s/key.pem")
`
	rsyslogSender = rsyslogQueue + `module(load="imfile")
module(load="omrelp" tls.tlslib="openssl")
input(type="imfile" file="%[3]s" tag="access")
action(type="omrelp" target="127.0.0.1" port="%[2]s" template="bare" windowSize="65536" tls="on" tls.caCert="%[1]s/ca.pem" action.resumeRetryCount="-1")
`
)

// rsyslog returns the lines a second that one rsyslogd reads from a log and another writes out.
func (b *bench) rsyslog(log *logFile) (float64, error) {
	program, err := exec.LookPath("rsyslogd")
	if err != nil {
		program = "/usr/sbin/rsyslogd"
	}
	dir, err := b.peerFolder()
	if err != nil {
		return 0, err
	}
	address, err := freeAddress()
	if err != nil {
		return 0, err
	}
	_, port, _ := net.SplitHostPort(address)
	launch := func(name, config, file string) (*process, error) {
		path := filepath.Join(dir, name+".conf")
		if err := os.WriteFile(path, fmt.Appendf(nil, config, dir, port, file), 0o600); err != nil {
			return nil, err
		}
		return b.spawn(nil, program, "-n", "-iNONE", "-f", path)
	}
	received := filepath.Join(dir, "received.log")
	defer os.Remove(received)
	receiver, err := launch("receiver", rsyslogReceiver, received)
	if err != nil {
		return 0, fmt.Errorf("%w; install rsyslog and rsyslog-relp", err)
	}
	defer receiver.kill()
	if err := b.awaitPort(receiver, address); err != nil {
		return 0, err
	}
	start := time.Now()
	sender, err := launch("sender", rsyslogSender, log.path)
	if err != nil {
		return 0, err
	}
	defer sender.kill()
	if err := b.await(sender, func() error {
		if info, err := os.Stat(received); err != nil || info.Size() < log.size {
			said, _ := os.ReadFile(sender.log)
			return fmt.Errorf("rsyslog has not delivered every line: %s", said)
		}
		return nil
	}); err != nil {
		return 0, err
	}
	rate := float64(log.lines) / time.Since(start).Seconds()
	file, err := os.Open(received)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if sum, err := checksum(file, log.size+1); err != nil || sum != log.sum {
		return 0, errors.New("what rsyslog wrote differs from the log")
	}
	return rate, nil
}
