package files

import (
	"bufio"
	"cmp"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// maxAuditedName bounds each name, and each path or problem, in the audit of a copy.
const maxAuditedName = 1024

// passSize is how much of a copy is passed on at once, so that small files share their packets.
const passSize = 64 << 10

// auditedKinds leave out the blocks, which then pass without being decoded.
var auditedKinds = wire.Expect(wire.Of[wire.Problem], wire.Of[wire.Copy], wire.Of[wire.Item], wire.Of[wire.Digest], wire.Of[wire.Placed])

// copyAudit learns from the frames of one pipe which files were copied, and how that ended. It reads
// both directions, so that a caller cannot keep a file out of the audit by hanging up or by saying nothing.
type copyAudit struct {
	toBot bool
	// path is the one on the bot that was asked for.
	path string

	mu sync.Mutex
	// files are by the names that lead to each from the source.
	files map[string]*auditedFile
	// sourceName is the source's own name.
	sourceName string
	// options are the caller's first word, which is the one that a bot acts on. botKnowsOptions
	// is the bot's first word, without which a copy that is called a dry run may be a real one.
	options               wire.CopyOptions
	heardCaller, heardBot bool
	botKnowsOptions       bool
	// removed are the first of the removals names that the bot has removed.
	removed  []string
	removals int
	// compared counts the files that a bot had already, or the digests that it gave. Their names are not kept.
	compared   int
	unlisted   int
	unreadable int
	finished   bool
	problem    *fleet.Problem
}

type auditedFile struct {
	fleet.CopiedFile
	// vouched is true once the size and the digest are the bot's word, which the caller's does not replace.
	vouched bool
}

func newCopyAudit(toBot bool, botPath string) *copyAudit {
	a := &copyAudit{toBot: toBot, path: botPath, files: map[string]*auditedFile{}}
	if !toBot {
		a.sourceName = path.Base(strings.ReplaceAll(botPath, `\`, "/"))
	}
	return a
}

// ToBot implements hub.Joint.
func (a *copyAudit) ToBot(bot io.Writer, caller io.Reader) error { return a.pass(bot, caller, false) }

// FromBot implements hub.Joint.
func (a *copyAudit) FromBot(caller io.Writer, bot io.Reader) error { return a.pass(caller, bot, true) }

// pass forwards the bytes that came, so frames and fields that this relay does not know pass too.
func (a *copyAudit) pass(to io.Writer, from io.Reader, fromBot bool) error {
	tee := &lateTee{from: from, to: to}
	frames := wire.NewReader(bufio.NewReaderSize(tee, passSize), auditedKinds, wire.MaxFrame)
	frames.Reuse = true
	var item *wire.Item
	for {
		frame, err := frames.Next()
		if err != nil {
			return err
		}
		if next, ok := frame.(*wire.Item); ok {
			item = next
		}
		a.note(frame, item, fromBot)
	}
}

// lateTee is an io.TeeReader that writes what it has read only when it is asked for more. So no
// frame gets through whole before it has been noted, and none at all that the audit cannot read.
type lateTee struct {
	from io.Reader
	to   io.Writer
	held []byte
	// failure is kept for the next Read, so that there is one.
	failure error
}

// Read implements io.Reader.
func (t *lateTee) Read(into []byte) (n int, err error) {
	if len(t.held) > 0 {
		if _, err := t.to.Write(t.held); err != nil {
			return 0, err
		}
	}
	if t.failure == nil {
		n, t.failure = t.from.Read(into)
	}
	t.held = append(t.held[:0], into[:n]...)
	if n > 0 {
		return n, nil
	}
	return 0, t.failure
}

// note takes in a frame. item is the last one that came the same way.
func (a *copyAudit) note(frame wire.Frame, item *wire.Item, fromBot bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if problem, ok := frame.(*wire.Problem); ok && a.problem == nil {
		a.problem = &problem.Problem
	}
	a.noteFirstLocked(frame, fromBot)
	if fromBot == a.toBot {
		if placed, ok := frame.(*wire.Placed); ok {
			a.notePlacedLocked(placed, fromBot)
		}
		return
	}
	switch f := frame.(type) {
	case *wire.Item:
		a.noteItemLocked(f)
	case *wire.Digest:
		if file := a.fileLocked(item); file != nil && !file.vouched {
			file.SHA256, file.vouched = hex.EncodeToString(f.SHA256[:]), fromBot
		}
	}
}

func (a *copyAudit) noteFirstLocked(frame wire.Frame, fromBot bool) {
	if asked, ok := frame.(*wire.Copy); ok && !fromBot && !a.heardCaller {
		a.heardCaller = true
		a.options.DryRun = asked.Options.DryRun
		if a.toBot {
			a.sourceName, a.options = asked.Name, asked.Options
		}
	}
	if !fromBot || a.heardBot {
		return
	}
	a.heardBot = true
	switch f := frame.(type) {
	case *wire.Item:
		a.botKnowsOptions = f.Type == wire.ItemOptions
	case *wire.Placed:
		a.botKnowsOptions = f.Type == wire.ItemOptions
	}
}

func (a *copyAudit) noteItemLocked(item *wire.Item) {
	switch {
	case item.Type == wire.ItemFailed:
		a.unreadable++
	case item.Type == wire.ItemOffer:
		if !a.toBot {
			a.compared++
		}
	case item.IsFile() && a.fileLocked(item) == nil:
		a.unlisted++
	}
}

func (a *copyAudit) notePlacedLocked(placed *wire.Placed, fromBot bool) {
	switch {
	case placed.Type == wire.ItemEnd:
		a.finished = true
	case placed.Type == wire.ItemRemoved && fromBot:
		a.removals++
		if len(a.removed) < fleet.MaxAuditedFiles {
			a.removed = append(a.removed, nameOf(&placed.Item))
		}
	case placed.Type == wire.ItemOffer && placed.Unchanged && fromBot:
		a.compared++
	}
	// A caller cannot fill the list with answers to what was never sent.
	if !fromBot && a.files[nameOf(&placed.Item)] == nil {
		return
	}
	file := a.fileLocked(&placed.Item)
	if file == nil {
		return
	}
	file.Arrived = placed.Type != wire.ItemOffer
	if fromBot {
		file.Unchanged = placed.Unchanged
		file.Size, file.SHA256, file.vouched = placed.Size, hex.EncodeToString(placed.SHA256[:]), true
	}
}

func nameOf(item *wire.Item) string { return fleet.Clip(strings.Join(item.Names, "/"), maxAuditedName) }

// fileLocked returns an item's entry, or nil if it is no file or the list is full.
// An offer gets no entry of its own, or a large folder that has barely changed would crowd out what has.
func (a *copyAudit) fileLocked(item *wire.Item) *auditedFile {
	if item == nil || !item.IsFile() {
		return nil
	}
	name := nameOf(item)
	if a.files[name] == nil && item.Type != wire.ItemOffer && len(a.files) < fleet.MaxAuditedFiles {
		a.files[name] = &auditedFile{CopiedFile: fleet.CopiedFile{Size: item.Size}}
	}
	return a.files[name]
}

// ended returns the audit's line about the end of the copy that began with started. err is why its pipe never opened, if so.
func (a *copyAudit) ended(started fleet.Event, err error) fleet.Event {
	a.mu.Lock()
	defer a.mu.Unlock()
	event := started
	event.Type = fleet.EventCopyEnded
	isDryRun := a.options.DryRun && a.botKnowsOptions
	if !isDryRun {
		event.Files = a.listLocked()
	}
	if err != nil {
		a.problem = fleet.AsProblem(err)
	}
	status, why := a.outcomeLocked()
	parts := append(a.summaryLocked(event.Files, isDryRun), fleet.Clip(why, maxAuditedName))
	parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
	event.Statuses = []fleet.Status{status}
	event.Detail = fleet.PrintableLine(a.path + ": " + strings.Join(parts, ", "))
	return event
}

func (a *copyAudit) outcomeLocked() (status fleet.Status, why string) {
	switch {
	case a.finished && a.unreadable > 0:
		return fleet.Failed, fmt.Sprintf("%d could not be read", a.unreadable)
	case a.finished:
		return fleet.OK, ""
	case a.problem == nil:
		return fleet.Interrupted, ""
	case a.problem.Status == http.StatusServiceUnavailable:
		return fleet.Offline, ""
	case slices.Contains([]int{http.StatusForbidden, http.StatusBadRequest, http.StatusConflict}, a.problem.Status):
		return fleet.Refused, a.problem.Detail
	}
	return fleet.Failed, a.problem.Detail
}

// listLocked puts what was removed first, so that no number of files can crowd it out.
func (a *copyAudit) listLocked() (files []fleet.CopiedFile) {
	source := fleet.Clip(a.sourceName, maxAuditedName)
	for _, name := range a.removed {
		files = append(files, fleet.CopiedFile{Name: path.Join(source, name), Removed: true})
	}
	for _, name := range slices.Sorted(maps.Keys(a.files)) {
		file := a.files[name].CopiedFile
		file.Name = path.Join(source, name)
		files = append(files, file)
	}
	return files[:min(len(files), fleet.MaxAuditedFiles)]
}

func (a *copyAudit) summaryLocked(list []fleet.CopiedFile, isDryRun bool) (parts []string) {
	files, count := list[min(len(list), len(a.removed)):], len(a.files)+a.unlisted
	switch {
	case isDryRun:
		parts = append(parts, "a dry run")
	case count > len(files):
		parts = append(parts, fmt.Sprintf("%d files, of which %d are listed", count, len(files)))
	case count == 1:
		parts = append(parts, fmt.Sprintf("%s, %d bytes, sha256 %s", files[0].Name, files[0].Size, cmp.Or(files[0].SHA256, "unknown")))
	default:
		parts = append(parts, fmt.Sprintf("%d files", count))
	}
	if a.compared > 0 && a.toBot {
		parts = append(parts, fmt.Sprintf("%d unchanged", a.compared))
	} else if a.compared > 0 {
		parts = append(parts, fmt.Sprintf("%d compared by digest", a.compared))
	}
	if a.removals > 0 && isDryRun {
		parts = append(parts, fmt.Sprintf("%d to remove", a.removals))
	} else if a.removals > 0 {
		parts = append(parts, fmt.Sprintf("%d removed", a.removals))
	}
	asked := a.options
	asked.DryRun = false // only the bot's word makes it one
	if flags := asked.Flags(); flags != "" {
		parts = append(parts, "asked for "+fleet.Clip(flags, maxAuditedName))
	}
	return parts
}
