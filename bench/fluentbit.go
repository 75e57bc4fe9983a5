package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"
)

const fluentBitProgram = "fluent-bit"

// Both ends keep their chunks in synced files, and the receiver acknowledges each, as a bot and a relay do.
// It is spared TLS and compression. The receiver only counts, so it writes nothing like the lake.
const (
	fluentBitService = `[SERVICE]
  flush 0.05
  log_level warn
  parsers_file %[1]s/parsers.conf
  storage.sync full
`
	fluentBitReceiver = fluentBitService + `  storage.path %[1]s/received
[INPUT]
  name forward
  listen 127.0.0.1
  port %[2]s
  buffer_chunk_size 4M
  buffer_max_size 32M
  storage.type filesystem
[OUTPUT]
  name counter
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
	_, port, _ := net.SplitHostPort(address)
	if err := os.WriteFile(filepath.Join(dir, "parsers.conf"), []byte(fluentBitParsers), 0o600); err != nil {
		return 0, err
	}
	launch := func(name, config string) (*process, error) {
		path := filepath.Join(dir, name+".conf")
		if err := os.WriteFile(path, fmt.Appendf(nil, config, dir, port, log.path, log.format), 0o600); err != nil {
			return nil, err
		}
		// Without stdbuf the counts would wait in the C library's buffer.
		return b.spawn(nil, "stdbuf", "-oL", fluentBitProgram, "-q", "-c", path)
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
	err = b.await(sender, func() error {
		if got := fluentBitCount(receiver.log); got != log.lines {
			return fmt.Errorf("fluent-bit has delivered %d of %d lines", got, log.lines)
		}
		return nil
	})
	return float64(log.lines) / time.Since(start).Seconds(), err
}

// fluentBitCount adds up what the counter has printed, a line for each chunk.
func fluentBitCount(output string) (records int) {
	text, _ := os.ReadFile(output) // no file is no count
	for line := range bytes.Lines(text) {
		var chunk struct {
			Records int `json:"log_records"`
		}
		if json.Unmarshal(line, &chunk) == nil {
			records += chunk.Records
		}
	}
	return records
}
