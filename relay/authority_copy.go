package relay

import (
	"encoding/json"
	"hash/crc32"
	"path/filepath"

	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
)

// authorityFile is a second copy of the fleet's authority, beside an embedded store. Without
// the authority every bot would need a visit, so its one row must not be the only copy.
const authorityFile = "authority.json"

type authorityCopy struct {
	Format    int                 `json:"format"`
	Authority *identity.Authority `json:"authority"`
	Checksum  uint32              `json:"checksum"`
}

func newAuthorityCopy(authority *identity.Authority) *authorityCopy {
	c := &authorityCopy{Format: format, Authority: authority}
	encoded, _ := json.Marshal(c) // it is plain data
	c.Checksum = crc32.ChecksumIEEE(encoded)
	return c
}

// readAuthorityCopy returns nil unless the folder has a whole copy, in this version's format.
func readAuthorityCopy(data string) *identity.Authority {
	c, err := disk.ReadJSON[authorityCopy](filepath.Join(data, authorityFile), format)
	if err != nil || c.Authority == nil || c.Checksum != newAuthorityCopy(c.Authority).Checksum {
		return nil
	}
	return c.Authority
}

// writeAuthorityCopy leaves a whole copy alone.
func writeAuthorityCopy(data string, authority *identity.Authority) error {
	if kept := readAuthorityCopy(data); kept != nil && kept.Fingerprint() == authority.Fingerprint() {
		return nil
	}
	return disk.WriteJSON(filepath.Join(data, authorityFile), newAuthorityCopy(authority))
}
