package transfer

import "os"

// nextData takes a file on Windows to have no holes.
func nextData(_ *os.File, within span) span { return within }

// window is how many items this end can have unanswered. Windows has handles enough.
func window() int { return maxWindow }
