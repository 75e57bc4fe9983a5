package digests

import "slices"

// Expects reports whether a file has been recorded with this digest, so that to fetch it again only mends it.
func Expects(folder, name, sha256 string) bool { return slices.Contains(read(folder)[name], sha256) }
