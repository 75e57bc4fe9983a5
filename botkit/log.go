package botkit

import (
	"bytes"
	"io"
	"log/slog"
	"path/filepath"
	"sync/atomic"

	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/edgectl/edgectl/botkit/internal/actions"
	"github.com/edgectl/edgectl/internal/commit"
)

// maxUnwritten is how much of the log may wait for a slow disk or terminal.
const maxUnwritten = 4 << 20

// lineWriter gathers the lines that come during one write into the next.
type lineWriter struct {
	group     *commit.Group[[]byte]
	unwritten atomic.Int64
	// lossy drops lines rather than wait: a terminal that is paused must not stop the bot.
	lossy bool
}

func newLineWriter(to io.Writer, lossy bool) *lineWriter {
	w := &lineWriter{lossy: lossy}
	w.group = commit.Start(func(lines [][]byte) {
		text := bytes.Join(lines, nil)
		_, _ = to.Write(text) // there is nowhere left to say so
		w.unwritten.Add(-int64(len(text)))
	})
	return w
}

func (w *lineWriter) Write(line []byte) (int, error) {
	if w.unwritten.Load() > maxUnwritten {
		if w.lossy {
			return len(line), nil
		}
		<-w.group.Flushed()
	}
	w.unwritten.Add(int64(len(line)))
	w.group.Add(bytes.Clone(line))
	return len(line), nil
}

// openLog returns the log in dir, of which also, if not nil, gets a copy.
func openLog(dir string, also io.Writer) (log *slog.Logger, closeLog func()) {
	file := &lumberjack.Logger{Filename: filepath.Join(dir, actions.LogFile), MaxSize: 10, MaxBackups: 4}
	lines := []*lineWriter{newLineWriter(file, false)}
	out := io.Writer(lines[0])
	if also != nil {
		lines = append(lines, newLineWriter(also, true))
		out = io.MultiWriter(lines[0], lines[1])
	}
	return slog.New(slog.NewTextHandler(out, nil)), func() {
		for _, w := range lines {
			w.group.Close()
		}
		_ = file.Close()
	}
}
