package shell

import (
	"errors"
	"io/fs"

	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/supervision"
)

// OnTrial reports whether the shell of the bot in dir may yet go back to the version before, even after a crash.
// It reads only the state's first copy, since mending that is for the shell.
func OnTrial(dir string) bool {
	saved, err := disk.ReadJSON[state](statePath(dir), supervision.Format)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	return saved.Step != stepNone
}
