package identity

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

func sampleToken(invite bool) *Token {
	t := NewToken(invite, transport.Addresses{Direct: []string{"relay.example:7443"}, Tunnel: []string{"https://relay.example"}}, Hash([]byte("ca")))
	t.ReleaseKey = []byte("release key")
	return t
}

func TestATokenSurvivesBeingCopied(t *testing.T) {
	for _, invite := range []bool{false, true} {
		want := sampleToken(invite)
		text := want.Encode()
		for _, copied := range []string{text, "\ufeff" + text + "\r\n", "“" + text + "”", "'" + text + "'", strings.ToUpper(text), text[:40] + "\n  \u200b" + text[40:]} {
			if got, err := ParseToken(copied); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%q: got %+v, %v", copied, got, err)
			}
		}
	}
	if a, b := sampleToken(false), sampleToken(false); a.Secret == b.Secret {
		t.Error("two tokens share a secret")
	}
}

func TestASlipNeverGivesAnotherTokenNorShowsThisOne(t *testing.T) {
	want := sampleToken(false)
	text := want.Encode()
	property.Check(t, func(t *rapid.T) {
		at := rapid.IntRange(len(botPrefix), len(text)-1).Draw(t, "at")
		letter := rapid.StringMatching(`[a-z0-9]`).Draw(t, "letter")
		slipped := text[:at] + rapid.SampledFrom([]string{"", text[at+1:], letter + text[at+1:], letter + text[at:]}).Draw(t, "rest")
		got, err := ParseToken(slipped)
		if err == nil && !reflect.DeepEqual(got, want) || err != nil && err.Error() != "the token is mistyped or cut short; copy the whole of it again" {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}

func TestWhatIsNoTokenIsToldApart(t *testing.T) {
	for text, want := range map[string]string{
		"": "not a token", "hunter2": "not a token", NewBearerKey(): "bearer key", botPrefix: "cut short", new(Token).Encode(): "cut short",
	} {
		if _, err := ParseToken(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParseToken(f *testing.F) {
	f.Add(sampleToken(true).Encode(), wire.Marshal(sampleToken(false)))
	f.Add(botPrefix, []byte{0xff, 0xff, 0xff, 0xff, 0x0f})
	f.Fuzz(func(t *testing.T, text string, body []byte) {
		// A body with a right checksum reaches the decoder, which random text never does.
		summed := botPrefix + tokenEncoding.EncodeToString(binary.BigEndian.AppendUint32(slices.Clone(body), crc32.ChecksumIEEE(body)))
		for _, text := range []string{text, summed} {
			token, err := ParseToken(text)
			if err != nil {
				continue
			}
			if again, err := ParseToken(token.Encode()); err != nil || again.Encode() != token.Encode() {
				t.Fatalf("%+v reads back as %+v, %v", token, again, err)
			}
		}
	})
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestAnAuthorityIsTheSameAfterBeingStored(t *testing.T) {
	want := must(NewAuthority())
	var got Authority
	if err := json.Unmarshal(must(json.Marshal(want)), &got); err != nil || got.Fingerprint() != FingerprintOf(must(x509.ParseCertificate(want.Certificate))) {
		t.Fatalf("got %v", err)
	}
	var fingerprint Fingerprint
	if err := fingerprint.UnmarshalText(must(got.Fingerprint().MarshalText())); err != nil || fingerprint != want.Fingerprint() {
		t.Errorf("got %v, %v", fingerprint, err)
	}
	for _, text := range []string{"", "00", strings.Repeat("0", 65), strings.Repeat("x", 64), string(want.PEM())} {
		if fingerprint.UnmarshalText([]byte(text)) == nil || new(Key).UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestAKeyVouchesForOneSuccessorOnly(t *testing.T) {
	old, next := NewKey(), NewKey().Fingerprint()
	proof := old.Vouch(next)
	if by, ok := Voucher(proof, next); !ok || by != old.Fingerprint() {
		t.Errorf("got %v, %v", by, ok)
	}
	if _, ok := Voucher(proof, NewKey().Fingerprint()); ok {
		t.Error("the proof is good for another key")
	}
}

func TestADamagedProofIsRefused(t *testing.T) {
	defer func() {
		if p := recover(); p != nil {
			t.Errorf("Voucher panics on a proof that anyone could send: %v", p)
		}
	}()
	next := NewKey().Fingerprint()
	proof := NewKey().Vouch(next)
	for i := range proof {
		changed := slices.Clone(proof)
		changed[i] ^= 1
		_, cut := Voucher(proof[:i], next)
		if _, ok := Voucher(changed, next); ok || cut {
			t.Errorf("the proof is good when changed or cut at byte %d", i)
		}
	}
}

// handshake returns the key that the server saw, and the client's error.
func handshake(t *testing.T, client *tls.Config, served *tls.Certificate) (Fingerprint, error) {
	t.Helper()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	seen := make(chan Fingerprint, 1)
	go func() {
		defer close(seen)
		server := tls.Server(must(listener.Accept()), &tls.Config{Certificates: []tls.Certificate{*served}, ClientAuth: tls.RequestClientCert})
		defer server.Close()
		if server.Handshake() == nil && len(server.ConnectionState().PeerCertificates) > 0 {
			seen <- FingerprintOf(server.ConnectionState().PeerCertificates[0])
		}
	}()
	conn := tls.Client(must(net.Dial("tcp", listener.Addr().String())), client)
	defer conn.Close()
	err := conn.Handshake()
	return <-seen, err
}

func TestOnlyThePinnedRelayIsTrustedWhateverTheDate(t *testing.T) {
	key, ca, other := NewKey(), must(NewAuthority()), must(NewAuthority())
	client := must(ClientTLS(key, ca.Fingerprint()))
	for _, year := range []int{1970, 2100} {
		client.Time = func() time.Time { return time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC) }
		if seen, err := handshake(t, client, must(ca.Issue([]string{"elsewhere.example"}))); err != nil || seen != key.Fingerprint() {
			t.Errorf("in %d the relay saw %v, %v", year, seen, err)
		}
	}
	borrowed, alone := must(other.Issue(nil)), must(ca.Issue(nil))
	borrowed.Certificate[1], alone.Certificate = ca.Certificate, alone.Certificate[:1]
	for name, served := range map[string]*tls.Certificate{"another relay": must(other.Issue(nil)), "a borrowed authority": borrowed, "no authority": alone} {
		if _, err := handshake(t, client, served); !errors.As(err, new(*WrongRelayError)) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAnOrdinaryClientTrustsTheRelayByItsNames(t *testing.T) {
	ca, roots := must(NewAuthority()), x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.PEM())
	served := must(ca.Issue([]string{"relay.example", "127.0.0.1"}))
	for name, want := range map[string]bool{"relay.example": true, "127.0.0.1": true, "other.example": false} {
		if _, err := handshake(t, &tls.Config{RootCAs: roots, ServerName: name}, served); (err == nil) != want {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
