package actions

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/fleet"
)

// LogFile is the bot's log, in its folder.
const LogFile = "bot.log"

const (
	defaultLogLines = 100
	maxLogLines     = 100_000
)

// rotatedLog matches the names that lumberjack gives to older logs, which sort by age.
var rotatedLog = regexp.MustCompile(`^bot-[0-9T.-]+\.log$`)

func (s *Set) logs() *executor.Action {
	return admitting(fleet.Action{
		Name: "logs", Summary: "Print the end of the bot's own log", ReadOnly: true,
		Params: []fleet.Param{{Name: "lines", Type: fleet.TypeInt, Summary: "how many; 100 by default"}},
	}, func(args fleet.Args) (int, error) {
		v, err := decode[struct{ Lines *int }](args)
		if err != nil || v.Lines == nil {
			return defaultLogLines, err
		}
		if *v.Lines < 0 || *v.Lines > maxLogLines {
			return 0, fleet.Invalid("lines must be between 0 and %d", maxLogLines)
		}
		return *v.Lines, nil
	}, func(_ context.Context, call *executor.Call, lines int) (json.RawMessage, error) {
		if err := copyLog(call.Stdout, s.config.Dir, lines); err != nil {
			return nil, fmt.Errorf("read the bot's log: %w", err)
		}
		return nil, nil
	})
}

// copyLog writes the log's last lines, reaching back into rotated files for them.
func copyLog(to io.Writer, dir string, lines int) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	names := []string{LogFile}
	for _, entry := range slices.Backward(entries) {
		if rotatedLog.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	var tails []io.Reader
	for _, name := range names {
		f, err := os.Open(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		defer f.Close()
		tail, found, err := lastLines(f, lines)
		if err != nil {
			return err
		}
		tails = slices.Insert(tails, 0, tail)
		lines -= found
		if lines == 0 {
			break
		}
	}
	_, err = io.Copy(to, io.MultiReader(tails...))
	return err
}

// lastLines returns up to want lines from the end of f, and how many they are.
func lastLines(f *os.File, want int) (tail io.Reader, found int, err error) {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil || size == 0 || want == 0 {
		return bytes.NewReader(nil), 0, err
	}
	buf := make([]byte, 32<<10)
	for end := size - 1; end > 0; { // the last byte starts no line
		start := max(end-int64(len(buf)), 0)
		block := buf[:end-start]
		if _, err := f.ReadAt(block, start); err != nil {
			return nil, 0, err
		}
		for i := bytes.LastIndexByte(block, '\n'); i >= 0; i = bytes.LastIndexByte(block[:i], '\n') {
			found++
			if found == want {
				from := start + int64(i) + 1
				return io.NewSectionReader(f, from, size-from), found, nil
			}
		}
		end = start
	}
	return io.NewSectionReader(f, 0, size), found + 1, nil
}
