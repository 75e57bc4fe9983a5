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
	"time"
)

// logFile is a log, alone in its folder, and how to collect it.
type logFile struct {
	path, format string
	// mask is the collector's key of that name, or empty.
	mask  string
	lines int
	size  int64
	// sum is the checksum of the file.
	sum uint32
}

// writeLog writes a log of JSON lines.
func (b *bench) writeLog(lines int) (*logFile, error) {
	in := bufio.NewReader(&accessLog{random: rand.New(rand.NewPCG(1, 2))})
	return b.writeLines("json", lines, func() []byte {
		line, _ := in.ReadSlice('\n') // the log has no end
		return line
	})
}

func (b *bench) writeNginxLog(lines int) (*logFile, error) {
	next := nginxRequests()
	return b.writeLines("combined", lines, func() []byte { return next().line() })
}

func (b *bench) writeLines(format string, lines int, next func() []byte) (*logFile, error) {
	dir, err := b.folder("log")
	if err != nil {
		return nil, err
	}
	log := &logFile{path: filepath.Join(dir, "access.log"), format: format, lines: lines}
	file, err := os.Create(log.path)
	if err != nil {
		return nil, err
	}
	sum := crc32.NewIEEE()
	out := bufio.NewWriterSize(io.MultiWriter(file, sum), 1<<20)
	for range lines {
		line := next()
		_, _ = out.Write(line) // Flush says what failed
		log.size += int64(len(line))
	}
	err = errors.Join(out.Flush(), file.Sync(), file.Close())
	log.sum = sum.Sum32()
	return log, err
}

// nginxRequest is a line of nginx's log, under the names that the format combined gives.
type nginxRequest struct {
	Address string `json:"remote_addr"`
	Time    string `json:"time_local"`
	Path    string `json:"path"`
	Status  int    `json:"status"`
	Bytes   int    `json:"bytes"`
	Referer string `json:"referer"`
	Agent   string `json:"user_agent"`
}

// What some requests have in their query, and a mask must hide.
const (
	plantedCard  = "4111111111111111"
	plantedEmail = "example.org"
)

// nginxRequests returns a maker of requests, which gives the same ones each time. One in twenty has a card
// number, and one in twenty an e-mail address.
func nginxRequests() func() nginxRequest {
	random := rand.New(rand.NewPCG(3, 4))
	at := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	return func() nginxRequest {
		at = at.Add(time.Duration(random.IntN(20)) * time.Millisecond)
		request := nginxRequest{
			Address: fmt.Sprintf("10.%d.%d.%d", random.IntN(256), random.IntN(256), random.IntN(256)),
			Time:    at.Format("02/Jan/2006:15:04:05 -0700"),
			Path:    fmt.Sprintf("/orders/%d?page=%d", random.IntN(1e7), random.IntN(50)),
			Status:  []int{200, 200, 200, 200, 304, 404, 500}[random.IntN(7)],
			Bytes:   random.IntN(50_000),
			Referer: fmt.Sprintf("https://shop.test/items/%d", random.IntN(1e4)),
			Agent:   fmt.Sprintf("Mozilla/5.0 (X11; Linux x86_64; rv:%[1]d.0) Gecko/20100101 Firefox/%[1]d.0", 120+random.IntN(20)),
		}
		switch random.IntN(20) {
		case 0:
			request.Path += "&card=" + plantedCard
		case 1:
			request.Path += fmt.Sprintf("&to=user%d%%40%s", random.IntN(1e5), plantedEmail)
		}
		return request
	}
}

func (r nginxRequest) line() []byte {
	return fmt.Appendf(nil, "%s - - [%s] \"GET %s HTTP/1.1\" %d %d %q %q\n", r.Address, r.Time, r.Path, r.Status, r.Bytes, r.Referer, r.Agent)
}
