package releases

import (
	"context"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

func (s *Service) keys(context.Context, *gateway.Caller, *struct{}) (fleet.ReleaseKeys, error) {
	c := s.catalog.Load()
	return fleet.ReleaseKeys{Key: c.Key, Rotations: append([]fleet.Signed{}, c.Rotations...)}, nil
}

func (s *Service) manifests(context.Context, *gateway.Caller, *struct{}) ([]*fleet.Signed, error) {
	return append([]*fleet.Signed{}, s.catalog.Load().manifests()...), nil
}

func (s *Service) setKey(ctx context.Context, caller *gateway.Caller, in *struct{ Body fleet.ReleaseKeyChange }) (fleet.ReleaseKeys, error) {
	var detail string
	err := s.change(func(c *catalog) (err error) {
		if in.Body.Rotation != nil {
			detail, err = c.rotate(*in.Body.Rotation, in.Body.Manifests)
			return err
		}
		key, err := release.ParseKey(in.Body.Key)
		if err == nil && (c.Key == "" || in.Body.Replace) {
			c.Key, detail = key.String(), "set to "+release.KeyID(key)
		}
		return err
	})
	if err != nil {
		return fleet.ReleaseKeys{}, err
	}
	if detail != "" {
		if err := s.Events.Record(fleet.Event{Type: fleet.EventReleaseKey, By: caller.By, Detail: detail}); err != nil {
			return fleet.ReleaseKeys{}, err
		}
		s.Documents.Sync(s.Registry.All()...)
	}
	return s.keys(ctx, caller, nil)
}

// rotate moves to the key that a rotation names, with all that the present key has signed.
func (c *catalog) rotate(rotation fleet.Signed, manifests []fleet.Signed) (detail string, err error) {
	old, err := c.key()
	if err != nil {
		return "", err
	}
	m, err := release.Verify(rotation, release.KindKey, old)
	if err != nil {
		return "", err
	}
	key, err := release.ParseKey(m.Key)
	if err != nil {
		return "", err
	} else if len(c.Rotations) >= maxRotations {
		return "", fleet.Conflict("the key has been rotated %d times, which is the limit", maxRotations)
	}
	again := map[string]fleet.Signed{}
	for _, signed := range manifests {
		again[signed.Text] = signed
	}
	for _, signed := range c.manifests() {
		if !release.SignedBy(*signed, old) {
			continue
		} else if !release.SignedBy(again[signed.Text], key) {
			return "", fleet.Conflict("something was published while the key was being rotated").WithHint("try again")
		}
		*signed = again[signed.Text]
	}
	c.Key, c.Rotations = key.String(), append(c.Rotations, rotation)
	return "rotated from " + release.KeyID(old) + " to " + release.KeyID(key), nil
}
