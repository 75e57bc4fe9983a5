package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

const fluentBitProgram = "fluent-bit"

// Both ends keep their chunks in synced files, and the receiver acknowledges each, as a bot and a relay do.
// It is spared TLS and compression. The receiver then discards them, so it writes nothing like the lake.
const (
	fluentBitService = `[SERVICE]
  flush 0.05
  log_level warn
  parsers_file %[1]s/parsers.conf
  storage.sync full
`
	fluentBitReceiver = fluentBitService + `  storage.path %[1]s/received
  http_server on
  http_listen 127.0.0.1
  http_port %[5]s
[INPUT]
  name forward
  listen 127.0.0.1
  port %[2]s
  buffer_chunk_size 4M
  buffer_max_size 32M
  storage.type filesystem
[OUTPUT]
  name null
  match *
`
	fluentBitSender = fluentBitService + `  storage.path %[1]s/spool
[INPUT]
  name tail
  path %[3]s
  parser %[4]s
  read_from_head on
  db %[1]s/tail.db
  buffer_chunk_size 1M
  buffer_max_size 1M
  storage.type filesystem
[OUTPUT]
  name forward
  match *
  host 127.0.0.1
  port %[2]s
  require_ack_response on
`
	// The parsers are named after our formats, and give the same fields and types.
	fluentBitParsers = `[PARSER]
  name json
  format json
[PARSER]
  name combined
  format regex
  regex ^(?<remote_addr>[^ ]*) [^ ]* (?<remote_user>[^ ]*) \[(?<time_local>[^\]]*)\] "(?<method>[^ ]*) (?<path>[^ ]*) (?<protocol>[^"]*)" (?<status>[^ ]*) (?<bytes>[^ ]*) "(?<referer>[^"]*)" "(?<user_agent>[^"]*)"
  time_key time_local
  time_format %d/%b/%Y:%H:%M:%S %z
  time_keep on
  types status:integer bytes:integer
`
)

// fluentBit returns the lines a second that one Fluent Bit parses from a log and another stores.
func (b *bench) fluentBit(log *logFile) (float64, error) {
	dir, err := b.folder("fluent-bit")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	address, err := freeAddress()
	if err != nil {
		return 0, err
	}
	monitor, err := freeAddress()
	if err != nil {
		return 0, err
	}
	_, port, _ := net.SplitHostPort(address)
	_, monitorPort, _ := net.SplitHostPort(monitor)
	if err := os.WriteFile(filepath.Join(dir, "parsers.conf"), []byte(fluentBitParsers), 0o600); err != nil {
		return 0, err
	}
	launch := func(name, config string) (*process, error) {
		path := filepath.Join(dir, name+".conf")
		if err := os.WriteFile(path, fmt.Appendf(nil, config, dir, port, log.path, log.format, monitorPort), 0o600); err != nil {
			return nil, err
		}
		return b.spawn(nil, fluentBitProgram, "-q", "-c", path)
	}
	receiver, err := launch("receiver", fluentBitReceiver)
	if err != nil {
		return 0, err
	}
	defer receiver.kill()
	if err := b.awaitPort(receiver, address); err != nil {
		return 0, err
	}
	start := time.Now()
	sender, err := launch("sender", fluentBitSender)
	if err != nil {
		return 0, err
	}
	defer sender.kill()
	// Its count is up to a second old, so the clock stops when the sender was last seen to hold a chunk.
	var end time.Time
	err = b.await(sender, func() error {
		if chunks, _ := filepath.Glob(filepath.Join(dir, "spool", "*", "*.flb")); len(chunks) > 0 {
			end = time.Now()
			return errors.New("fluent-bit has chunks that are not acknowledged")
		}
		got, err := b.fluentBitCount(monitor)
		if err == nil && got != log.lines {
			return fmt.Errorf("fluent-bit has delivered %d of %d lines", got, log.lines)
		}
		return err
	})
	if err == nil && end.IsZero() {
		err = errors.New("fluent-bit kept no chunk on its disk")
	}
	return float64(log.lines) / end.Sub(start).Seconds(), err
}

// fluentBitCount asks a receiver how many records it has taken.
func (b *bench) fluentBitCount(monitor string) (int, error) {
	request, err := http.NewRequestWithContext(b.ctx, http.MethodGet, "http://"+monitor+"/api/v1/metrics", nil)
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	var metrics struct {
		Input map[string]struct{ Records int }
	}
	err = json.NewDecoder(response.Body).Decode(&metrics)
	return metrics.Input["forward.0"].Records, err
}
