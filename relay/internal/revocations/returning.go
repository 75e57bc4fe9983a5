package revocations

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	// maxVoucher holds the most and longest labels.
	maxVoucher = 64 << 10
	// sealSize is that of a voucher's HMAC, in hexadecimal. Its JSON follows.
	sealSize = 2 * sha256.Size
)

// returning are the bots that have shown a voucher which the registry has no row for. They wait for an admin,
// since the revocation of one may have been lost too. Each asks again every few seconds, so none is stored.
type returning struct {
	secret []byte

	mu       sync.Mutex
	vouchers map[identity.Fingerprint]*registry.Voucher
}

// Mount gives each bot its voucher, and adds the route at which it is shown.
func (s *Service) Mount(g *gateway.Gateway, docs *documents.Service) error {
	key, err := s.Key.MarshalText()
	if err != nil {
		return err
	}
	secret := sha256.Sum256(append(key, "admission"...))
	s.returning = returning{secret: secret[:], vouchers: map[identity.Fingerprint]*registry.Voucher{}}
	docs.Provide(wire.AdmissionDocument, documents.Kind{For: s.sealedVoucher})
	g.Raw(gateway.Route{Pattern: "POST " + wire.ReturnPath, Need: gateway.Anyone}, s.serveReturn)
	return nil
}

func (r *returning) seal(text []byte) []byte {
	mac := hmac.New(sha256.New, r.secret)
	mac.Write(text)
	return hex.AppendEncode(nil, mac.Sum(nil))
}

func (s *Service) sealedVoucher(bot *registry.Bot) []byte {
	text, _ := json.Marshal(bot.Voucher()) // it is plain data
	return append(s.returning.seal(text), text...)
}

// unseal returns nil for all but a voucher of this fleet.
func (r *returning) unseal(sealed []byte) *registry.Voucher {
	voucher := &registry.Voucher{}
	if len(sealed) < sealSize || !hmac.Equal(sealed[:sealSize], r.seal(sealed[sealSize:])) || json.Unmarshal(sealed[sealSize:], voucher) != nil {
		return nil
	}
	return voucher
}

func (s *Service) mayReturn(v *registry.Voucher) bool {
	return !s.hasEnded(v.Admission()) && s.Registry.HasLost(v)
}

func (s *Service) serveReturn(_ http.ResponseWriter, request *http.Request) error {
	sealed, _ := io.ReadAll(io.LimitReader(request.Body, maxVoucher)) // a part of one has no good seal
	voucher := s.returning.unseal(sealed)
	if key, _ := gateway.PeerKey(request); voucher == nil || voucher.Key != key || !s.mayReturn(voucher) {
		return fleet.Invalid("this is not the admission of a bot that the relay has lost")
	}
	s.returning.mu.Lock()
	isNew := s.returning.vouchers[voucher.Key] == nil
	s.returning.vouchers[voucher.Key] = voucher
	s.returning.mu.Unlock()
	if isNew {
		s.Log.Warn("a bot that the store has lost waits for `edgectl relay resume`", "bot", voucher.Name)
		s.Events.Note(fleet.Event{Type: fleet.EventBotReturning, Bot: voucher.Name, Detail: "the store has lost it; `edgectl relay resume` lets it in again"})
	}
	return fleet.Problemf(http.StatusServiceUnavailable, "the relay has lost its record of %s, as after a restore", voucher.Name).
		WithHint("an admin lets it in again with `edgectl relay resume`")
}

func (s *Service) waitingVouchers() []*registry.Voucher {
	s.returning.mu.Lock()
	defer s.returning.mu.Unlock()
	maps.DeleteFunc(s.returning.vouchers, func(_ identity.Fingerprint, v *registry.Voucher) bool { return !s.mayReturn(v) })
	return slices.Collect(maps.Values(s.returning.vouchers))
}

// Returning names the bots that wait to be let in again, sorted.
func (s *Service) Returning() []string {
	var names []string
	for _, v := range s.waitingVouchers() {
		names = append(names, v.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Readmit lets in those of the named bots that wait. names is sorted.
func (s *Service) Readmit(by string, names []string) error {
	for _, v := range s.waitingVouchers() {
		if _, named := slices.BinarySearch(names, v.Name); !named {
			continue
		}
		added, err := s.Registry.Readmit(v)
		if err != nil {
			return err
		}
		if added {
			// The registry's Recheck takes a bot for replaced unless its latest enrolment names its key.
			detail := "again, with key " + v.Key.Short() + ", since the store had lost it"
			s.Events.Note(fleet.Event{Type: fleet.EventBotEnrolled, By: by, Bot: v.Name, Detail: detail})
		}
	}
	return s.Events.AwaitDisk()
}
