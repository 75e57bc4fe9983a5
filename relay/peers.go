package relay

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/cluster"
)

const (
	// invitesPath is where a relay hands the lead an invite that `relay admin` left in its folder.
	invitesPath = "/_edgectl/invites/"
	maxInvite   = 4 << 10
)

var inviteName = regexp.MustCompile(`^[0-9a-f]{64}\.json$`)

// beforePassing deals with the two things that a relay has of its own: its metrics, and its folder's invites.
func (r *Relay) beforePassing(w http.ResponseWriter, request *http.Request, lead http.RoundTripper) (answered bool) {
	switch {
	case request.URL.Path == wire.EnrollPath:
		r.handInvites(request, lead)
	case request.URL.Path == metricsPath && request.Method == http.MethodGet:
		// The lead says who may see them.
		asked := cluster.Wrap(request.Context(), request)
		asked.Method = http.MethodHead
		if response, err := lead.RoundTrip(asked); err == nil {
			_ = response.Body.Close()
			if response.StatusCode == http.StatusOK {
				r.metrics().ServeHTTP(w, request)
				return true
			}
		}
	}
	return false
}

// handInvites leaves in place any that the lead did not take, for the next enrolment to try again.
func (r *Relay) handInvites(request *http.Request, lead http.RoundTripper) {
	dir := filepath.Join(r.config.Data, invitesFolder)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		invite, err := os.ReadFile(path)
		if err != nil || !inviteName.MatchString(entry.Name()) {
			continue
		}
		put, _ := http.NewRequestWithContext(request.Context(), http.MethodPut, transport.Origin+invitesPath+entry.Name(), bytes.NewReader(invite))
		if response, err := lead.RoundTrip(put); err == nil {
			_ = response.Body.Close()
			if response.StatusCode == http.StatusNoContent {
				_ = os.Remove(path)
			}
		}
	}
}

// leading is the lead's handler.
func (r *Relay) leading(all *services) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		name, isInvite := strings.CutPrefix(request.URL.Path, invitesPath)
		if !isInvite || !r.node.IsPeer(request) || !inviteName.MatchString(name) {
			all.gateway.ServeHTTP(w, request)
			return
		}
		invite, err := io.ReadAll(http.MaxBytesReader(w, request.Body, maxInvite))
		if err == nil {
			err = disk.Write(filepath.Join(r.config.Data, invitesFolder, name), invite, 0o600)
		}
		if err != nil {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		w.WriteHeader(http.StatusNoContent)
	})
}
