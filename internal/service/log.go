package service

import (
	"io"
	"os"
	"path/filepath"

	"gopkg.in/natefinch/lumberjack.v2"
)

// LogVariable names the file for a service's output, where the system keeps no journal.
const LogVariable = "EDGECTL_SERVICE_LOG"

func logFile(command []string) string { return filepath.Join(folderOf(command), "service.log") }

// Output returns where this process writes its messages: standard error, or a service's rotated log.
// The variable stays, for a shell that this one becomes. Children must not get it, since only one process may rotate the log.
func Output() io.Writer {
	path := os.Getenv(LogVariable)
	if path == "" {
		return os.Stderr
	}
	return &lumberjack.Logger{Filename: path, MaxSize: 10, MaxBackups: 2}
}
