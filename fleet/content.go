package fleet

import "encoding/hex"

// Limits on the files that a relay keeps for deployments, releases and plugins.
const (
	// MaxContentSize is the size of one file.
	MaxContentSize int64 = 16 << 30
	// MaxContentFiles is how many files one upload may hold.
	MaxContentFiles = 100_000
	// MaxContentQuery is how many files one ContentQuery may name.
	MaxContentQuery = 10_000
)

// Content names the bytes of a file.
type Content struct {
	SHA256 string `json:"sha256" doc:"In lower-case hexadecimal."`
	Size   int64  `json:"size"`
}

// Check returns why no file can be named so.
func (c Content) Check() error {
	digest, err := hex.DecodeString(c.SHA256)
	if err != nil || len(digest) != 32 || hex.EncodeToString(digest) != c.SHA256 {
		return Invalid("%q is not a SHA-256 digest", Clip(c.SHA256, 80))
	}
	if c.Size < 0 || c.Size > MaxContentSize {
		return Invalid("a file has %d bytes, and the limit is %d", c.Size, MaxContentSize)
	}
	return nil
}

// ContentQuery asks which files must be uploaded.
type ContentQuery struct {
	Scope string    `json:"scope" doc:"What the files are for: deploy:NAME, or plugins, which also stands for releases."`
	Files []Content `json:"files"`
}
