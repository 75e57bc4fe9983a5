package policy

import (
	"bytes"
	"errors"
	"io/fs"
	"math/bits"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/edgectl/edgectl/internal/disk"
)

// GoodFile is the bot's copy of the last good policy. It lies directly in the bot's folder, which no policy can open.
const GoodFile = "last-good-policy.json"

const goodFormat = 1

// good is the owner's files as they last were when they gave a valid policy.
type good struct {
	Format int      `json:"format"`
	YAML   fileText `json:"yaml"`
	// Env is nil if bot.env is a link. Its secrets are kept elsewhere, and are not to be copied here.
	Env *fileText `json:"env,omitempty"`
	// Lost is what is withheld because bot.yaml lost its last lines.
	Lost lostLimits `json:"lost,omitzero"`
}

type fileText struct {
	Text     []byte    `json:"text"`
	Modified time.Time `json:"modified"`
}

func readGood(dir string) *good {
	g, _ := disk.ReadJSON[good](filepath.Join(dir, GoodFile), goodFormat) // a damaged one is as good as none
	return g
}

// writeGood stores g, or removes the copy if g is nil.
func writeGood(dir string, g *good) error {
	path := filepath.Join(dir, GoodFile)
	var err error
	if g != nil {
		if err = disk.WriteCheckedJSON(path, g); err == nil {
			return nil
		}
	}
	// An older copy may allow what the owner has since taken back. A full disk still lets it be removed.
	if _, cause := os.Lstat(path); errors.Is(cause, fs.ErrNotExist) {
		return err
	}
	return errors.Join(err, os.Remove(path), disk.SyncDir(dir))
}

// damage returns an error if a file that was good has been harmed rather than edited. It may well parse: a
// path that is cut short names a wider folder. unwatched is true if the change came while the bot was stopped.
func (was *fileText) damage(now *watched, unwatched bool) error {
	if was == nil || len(now.data) == 0 {
		return nil
	}
	rest, isCut := was.cutTo(now.data)
	if isCut && !endsLine(now.data[len(now.data)-1]) && !endsLine(rest[0]) {
		return invalid(now.path, bytes.Count(now.data, []byte("\n"))+1, "it has been cut short in the middle of this line", "put the rest back, or end the line if it is right")
	}
	// Some package managers give every file one time, long ago.
	untouched := unwatched && now.modified.Equal(was.Modified) && was.Modified.Year() > 2000
	if untouched && (isCut || differByOneBit(was.Text, now.data)) {
		return invalid(now.path, 0, "it has changed though nobody saved it, as when a disk fails", "correct it, or if it is right, add any line, such as a comment")
	}
	return nil
}

// cutTo returns what is missing, if text is the start of the file and no more.
func (was *fileText) cutTo(text []byte) (rest []byte, isCut bool) {
	rest, isStart := bytes.CutPrefix(was.Text, text)
	return rest, isStart && len(bytes.TrimSpace(rest)) > 0
}

func endsLine(b byte) bool { return b == '\n' || b == '\r' }

func differByOneBit(a, b []byte) bool {
	if len(a) != len(b) {
		return false
	}
	differing := 0
	for i := range a {
		differing += bits.OnesCount8(a[i] ^ b[i])
	}
	return differing == 1
}

// lostLimits is what went with the last lines of a bot.yaml, and made it allow more. An owner may have
// deleted those lines, or a disk lost them. So what they allowed is gone, and what they limited stays limited.
type lostLimits struct {
	// Upgrades is true if a hold or a window went.
	Upgrades bool `json:"upgrades,omitempty"`
	// Command names one that lost a part of itself, such as the last words of its command line.
	Command string `json:"command,omitempty"`
}

func limitsLost(whole, cut *Policy) (lost lostLimits) {
	lost.Upgrades = whole.hold && !cut.hold || whole.window != nil && cut.window == nil
	if last := len(cut.commands) - 1; last >= 0 && last < len(whole.commands) {
		was, is := whole.commands[last], cut.commands[last]
		if !reflect.DeepEqual(was.run, is.run) || !reflect.DeepEqual(was.env, is.env) || was.dir.Text() != is.dir.Text() {
			lost.Command = is.Action.Name
		}
	}
	return lost
}

// withhold applies the limits to p, which is not yet in use.
func (lost lostLimits) withhold(p *Policy) {
	if lost.Upgrades {
		p.heldBecause = "upgrades are held, since " + File + " has lost the lines that limited them"
	}
	p.commands = slices.DeleteFunc(p.commands, func(c *Command) bool { return c.Action.Name == lost.Command })
}

func (lost lostLimits) warning(file string) error {
	effect := "upgrades are still held"
	switch {
	case lost == lostLimits{}:
		return nil
	case lost.Command != "" && lost.Upgrades:
		effect += ", and the command " + lost.Command + " is not offered"
	case lost.Command != "":
		effect = "the command " + lost.Command + " is not offered"
	}
	return invalid(file, 0, "it lost its last lines while the bot was stopped, so "+effect, "put them back, or if that was meant, add any line, such as a comment")
}
