package traffic

import (
	"path/filepath"

	"github.com/edgectl/edgectl/internal/disk"
)

// ShellShare is how much of network.rate the download of a release has. The bot's own downloads have the rest meanwhile.
const ShellShare = 0.75

// downloadLock is a folder, which the shell holds while it downloads. A lock ends with its process, even after a crash.
func downloadLock(dir string) string { return filepath.Join(dir, "shell-download") }

// ClaimShellShare has the bot in dir leave ShellShare of the rate alone, until release is called.
func ClaimShellShare(dir string) (release func(), err error) {
	return disk.Lock(downloadLock(dir), "shell")
}

// BotShare returns how much of the rate the bot's downloads may now use.
func BotShare(dir string) float64 {
	if held, err := disk.Held(downloadLock(dir)); held && err == nil {
		return 1 - ShellShare
	}
	return 1
}
