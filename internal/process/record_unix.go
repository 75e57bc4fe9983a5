//go:build linux || darwin

package process

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/edgectl/edgectl/internal/disk"
)

const (
	recordDir    = "running"
	recordFormat = 1
	// sweepTimeout keeps a process that cannot be killed from keeping the bot down.
	sweepTimeout = grace + 10*time.Second
)

// record is the file that stands for a live group. It is made before the group
// and names it afterwards, so no crash falls in between. It is never synced:
// what loses the page cache also ends the processes. Nor does a failure to
// write it stop a run, which may be the one that frees the disk.
type record struct {
	path string
	file *os.File
}

func newRecord(dir string) *record {
	r := &record{path: filepath.Join(dir, recordDir, rand.Text())}
	create := func() (err error) {
		r.file, err = os.OpenFile(r.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		return err
	}
	if errors.Is(create(), fs.ErrNotExist) {
		_, _ = os.Mkdir(filepath.Dir(r.path), 0o700), create()
	}
	return r
}

// groupVariable is the variable by which a group is known once its leader is gone.
func (r *record) groupVariable() string { return "EDGECTL_GROUP=" + filepath.Base(r.path) }

func (r *record) started(leader proc) {
	fields := fmt.Sprint(recordFormat, leader.pid, leader.start, " ", bootID())
	fmt.Fprintln(r.file, fields+checksum(fields))
}

// checksumMark starts the last field of a record. Version 0.1.0 wrote none.
const checksumMark = " crc="

func checksum(fields string) string {
	return fmt.Sprintf("%s%08x", checksumMark, crc32.ChecksumIEEE([]byte(fields)))
}

// wholeFields returns the fields of a record, or "" if it is cut short or does not match its checksum.
func wholeFields(text string) string {
	line, ended := strings.CutSuffix(text, "\n")
	fields, _, checked := strings.Cut(line, checksumMark)
	if !ended || checked && line != fields+checksum(fields) {
		return ""
	}
	return fields
}

func (r *record) remove() { _, _ = r.file.Close(), os.Remove(r.path) }

// find adds the record's session, if it still exists.
func (r *record) find(procs []proc, sessions map[int]bool) error {
	data, err := os.ReadFile(r.path)
	if err != nil {
		return err
	}
	var format, pid int
	var start uint64
	var boot string
	_, _ = fmt.Sscan(wholeFields(string(data)), &format, &pid, &start, &boot) // it is empty if the crash came first
	if err := disk.CheckFormat(r.path, format, recordFormat); err != nil {
		return err
	}
	if boot != bootID() {
		start = 0
	}
	r.addSessions(sessions, proc{pid: pid, start: start}, procs)
	return nil
}

// addSessions adds the session of leader, whose pid and start are 0 if unknown. A pid alone
// proves nothing: a process must have the leader's start time, or carry the variable.
func (r *record) addSessions(sessions map[int]bool, leader proc, procs []proc) {
	for _, p := range procs {
		leads := p.pid == leader.pid && p.start == leader.start && leader.start != 0
		if leads || (leader.pid == 0 || p.session == leader.pid) && bytes.Contains(environment(p.pid), []byte(r.groupVariable())) {
			sessions[p.session] = true
		}
	}
}

// Sweep ends the groups that a crashed bot left running. The caller holds the
// bot's folder dir, and has yet to run anything.
func Sweep(dir string) error {
	entries, err := os.ReadDir(filepath.Join(dir, recordDir))
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
		return nil
	}
	if err == nil {
		err = sweep(filepath.Join(dir, recordDir), entries)
	}
	if err != nil {
		return fmt.Errorf("end the commands that the last bot left running: %w", err)
	}
	return nil
}

func sweep(folder string, entries []fs.DirEntry) error {
	procs, err := listProcs()
	if err != nil {
		return err
	}
	var read []*record
	var unread []error
	sessions := map[int]bool{}
	for _, entry := range entries {
		r := &record{path: filepath.Join(folder, entry.Name())}
		if err := r.find(procs, sessions); err != nil {
			unread = append(unread, err)
		} else {
			read = append(read, r)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), sweepTimeout)
	defer cancel()
	if err := endSessions(ctx, syscall.SIGTERM, sessions); err != nil {
		return err
	}
	for _, r := range read {
		r.remove()
	}
	return errors.Join(unread...)
}
