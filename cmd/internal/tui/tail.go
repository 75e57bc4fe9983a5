package tui

import (
	"bytes"
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

const (
	// scrollback is how many lines a tail keeps, and how many more it holds back while it is paused.
	scrollback = 10_000
	// maxLogLine is how many bytes of a line it keeps.
	maxLogLine = 4 << 10
	// backlog is how many earlier lines the bots share when a tail begins.
	backlog = 200
	// maxTailTarget keeps the bots' names within what the relay takes in a URL.
	maxTailTarget = 24 << 10
	// The actions that a narrowed identity needs, for the bots' own logs and for other files.
	logAction, fileAction = "logs", "file.read"
)

// tailView follows a log on some bots.
type tailView struct {
	u    *ui
	bots selection
	path string
	pager
	nameWidth, noteWidth int

	paused  bool
	held    []entry
	skipped int
	ended   bool
}

func (u *ui) tail(bots selection) {
	if len(bots.names) > fleet.MaxTailBots || len(bots.target) > maxTailTarget {
		u.complain(fleet.Invalid("%s are too many for one tail, which takes up to %d, or fewer with long names", bots, fleet.MaxTailBots).WithHint("mark fewer"))
	} else {
		u.push(openTail(bots, ""))
	}
}

func openTail(bots selection, path string) opener {
	return func(ctx context.Context, u *ui) view { return newTail(ctx, u, bots, path) }
}

func newTail(ctx context.Context, u *ui, bots selection, path string) *tailView {
	v := &tailView{u: u, bots: bots, path: path, noteWidth: u.width}
	if len(bots.names) > 1 {
		for _, name := range bots.names {
			v.nameWidth = min(max(v.nameWidth, len(name)), 24)
		}
	}
	u.spawn(ctx, func(post func(news)) {
		request := fleet.TailRequest{Target: bots.target, Path: path, Last: max(backlog/len(bots.names), 5)}
		for lines, err := range u.Client.TailLines(ctx, request) {
			for entries := range slices.Chunk(v.entries(lines, err), 256) {
				post(func() {
					for _, e := range entries {
						v.receive(e)
					}
				})
			}
		}
		post(func() { v.ended = true })
	})
	return v
}

// entries reads nothing of the view that changes, so a worker may call it.
func (v *tailView) entries(lines client.Lines, err error) (entries []entry) {
	var label line
	if v.nameWidth > 0 {
		label = nameStyle(lines.Bot).of(lines.Bot) + spaces(v.nameWidth-len(lines.Bot)) + " "
	}
	if err != nil {
		// Its hint is at its end, and must not run off the screen.
		for _, l := range plain.wrap(err.Error(), v.noteWidth) {
			entries = append(entries, entry{style: red, text: l.bare()[1:]})
		}
		return entries
	} else if lines.Notice {
		return []entry{{label: label, style: yellow, text: "— " + lines.Line.Line}}
	}
	for text := range bytes.Lines(lines.Text) {
		text = bytes.TrimRight(text[:min(len(text), maxLogLine+1)], "\r\n")
		e := entry{label: label, text: fleet.Clip(string(text), maxLogLine)}
		if v.path == "" {
			e = brief(e)
		}
		entries = append(entries, e)
	}
	return entries
}

var logPreamble = regexp.MustCompile(`^time=(\S+) level=(\w+) msg=(?:"([^"\\]*)")?`)

// brief shortens the preamble of a line of a bot's own log, which would take half of the screen.
func brief(e entry) entry {
	parts := logPreamble.FindStringSubmatch(e.text)
	if parts == nil {
		return e
	}
	at, err := time.Parse(time.RFC3339, parts[1])
	if err != nil {
		return e
	}
	e.label, e.text = e.label+faint.of(at.Local().Format(time.TimeOnly))+" ", parts[3]+e.text[len(parts[0]):]
	if level := parts[2]; level != "INFO" {
		e.style, e.text = map[string]style{"WARN": yellow, "ERROR": red}[level], level+" "+e.text
	}
	return e
}

func (v *tailView) receive(e entry) {
	if !v.paused {
		v.keep(e)
	} else {
		v.held = append(v.held, e)
		if len(v.held) > scrollback {
			v.held[0], v.held = entry{}, v.held[1:]
			v.skipped++
		}
	}
}

func (v *tailView) keep(e entry) {
	v.add(e)
	if len(v.all) > scrollback {
		v.dropOldest()
	}
}

func (v *tailView) resume() {
	for _, e := range v.held {
		v.keep(e)
	}
	if v.skipped > 0 {
		v.u.notice = notice{yellow, "The pause outlasted the scroll-back, so the oldest " + phrase.Count(v.skipped, "line") + " of it cannot be shown."}
	}
	v.paused, v.held, v.skipped = false, nil, 0
}

// scroll pauses on the way back, and follows again past the end.
func (v *tailView) scroll(by int) {
	if by > 0 && v.top+by > v.lastTop() {
		v.resume()
	} else {
		v.pager.scroll(by)
		if v.top < v.lastTop() {
			v.paused = true
		}
	}
}

func (v *tailView) title() (string, line) {
	state := green.of("following")
	if v.paused {
		state = yellow.of("paused, " + phrase.Count(len(v.held)+v.skipped, "new line"))
	} else if v.ended {
		state = red.of("ended")
	}
	return "Tail " + v.bots.String(), join("  ", state, v.position(), plain.of(cmp.Or(v.path, "own log")))
}

func (v *tailView) keys() []binding {
	pause := binding{"space p", "pause", "hold new lines back; scrolling up does so too", func() { v.paused = true }}
	if v.paused {
		pause = binding{"space p", "resume", "follow new lines again", v.resume}
	}
	u := v.u
	file := binding{"f", "file", "follow a file or a glob; with none, the bots' own logs", func() {
		u.prompt = &prompt{input: newInput(v.path), sign: "file: ", accept: func(path string) {
			u.back()
			u.push(openTail(v.bots, strings.TrimSpace(path)))
		}}
	}}
	keys := []binding{pause}
	if u.mayUse(fileAction) {
		keys = append(keys, file)
	}
	return append(keys, v.pager.keys(u, v.scroll)...)
}

func (v *tailView) draw(width, height int) []line {
	if len(v.all) == 0 {
		return message(faint, "Waiting for lines…", width)
	}
	if !v.paused {
		v.top = len(v.shown)
	}
	return v.pager.draw(width, height)
}
