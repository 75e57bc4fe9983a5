package identity

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// Enrollment is a request to redeem a token.
type Enrollment struct {
	Token *Token
	// Name is the name that the owner asked for. DefaultName serves if the token has none either.
	Name, DefaultName string
	Route             Route
	UserAgent         string
}

// Enroll redeems a token and saves the profile at path. If a profile for the same
// relay is there, it stays unless the relay wants it replaced. A failure changes nothing.
func Enroll(ctx context.Context, path string, e Enrollment) (*Profile, error) {
	former, err := LoadProfile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, disk.ErrDamaged):
	case err != nil:
		return nil, err
	case former.CA != e.Token.CA && former.Damage != nil:
		former = nil // its owner may have emptied the file in order to leave that fleet
	case former.CA != e.Token.CA:
		return nil, fleet.Conflict("%s belongs to another fleet than the token does", path).
			WithHint("use another folder or name, or remove that file to leave the other fleet")
	case former.Token == Hash(e.Token.Secret[:]):
		return former, nil
	}

	// The key is on disk before the relay hears of it, so a lost answer can be asked for again.
	pendingPath := path + ".new"
	next, err := LoadProfile(pendingPath)
	if err != nil || next.Token != Hash(e.Token.Secret[:]) {
		next = &Profile{Key: NewKey(), Token: Hash(e.Token.Secret[:])}
	}
	next.Relay, next.CA, next.ReleaseKey, next.Route = e.Token.Relay, e.Token.CA, e.Token.ReleaseKey, Route{}.With(e.Route)
	request := wire.Enrollment{Secret: e.Token.Secret[:], Name: e.Name, DefaultName: e.DefaultName}
	if former != nil {
		next.Route, request.Former = former.With(e.Route), former.Key.Vouch(next.Key.Fingerprint())
	}
	dialer, err := next.Dialer(e.UserAgent)
	if err != nil {
		return nil, err
	}
	conn, err := next.Dial(ctx, dialer)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := next.Save(pendingPath); err != nil {
		return nil, err
	}

	answer, err := Post[wire.Enrolled](ctx, conn, next.Relay, wire.EnrollPath, &request)
	if refusal := Refusal(err); refusal != nil && refusal.Final() {
		_ = os.Remove(pendingPath)
	}
	if err != nil {
		return nil, err
	}
	if answer.Kept && former != nil {
		next.Key, next.ReleaseKey = former.Key, former.ReleaseKey
	}
	next.Name, next.Last = answer.Name, conn.Kind()
	if err := next.Save(path); err != nil {
		return nil, err
	}
	return next, os.Remove(pendingPath)
}

// Post makes one JSON request for a key that the relay has yet to let in.
func Post[Out, In any](ctx context.Context, conn *transport.Conn, relay transport.Addresses, path string, in *In) (*Out, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, transport.Origin+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := conn.RoundTrip(request)
	if err != nil {
		return nil, &UnreachableError{relay, err}
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(response.Body, 1<<20)); err != nil {
		return nil, &UnreachableError{relay, err}
	}
	if response.StatusCode != http.StatusOK {
		return nil, ProblemIn(response.StatusCode, body)
	}
	answer := new(Out)
	return answer, json.Unmarshal(body, answer)
}
