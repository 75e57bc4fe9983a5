package transfer

import "os"

// nextData takes a file on Windows to have no holes.
func nextData(_ *os.File, within span) span { return within }
