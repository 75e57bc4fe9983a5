package releases

import (
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/release"
)

// VerifyPolicy returns the claim of a manifest that the fleet's key has signed for this text.
func (s *Service) VerifyPolicy(signed fleet.Signed, text string, of identity.Fingerprint) (*release.PolicyClaim, error) {
	key, err := s.catalog.Load().key()
	if err != nil {
		return nil, err
	}
	return release.VerifyPolicy(signed, text, of, key)
}

// AddPolicy keeps a policy's manifest with all else that is signed, so that a rotation of the key signs it again.
func (s *Service) AddPolicy(signed fleet.Signed) error {
	return s.change(func(c *catalog) error {
		key, err := c.key()
		if err != nil {
			return err
		}
		if !release.SignedBy(signed, key) {
			return fleet.Conflict("the release key was changed during the push").WithHint("try again")
		}
		c.Policies = slices.DeleteFunc(c.Policies, func(old fleet.Signed) bool { return old.Text == signed.Text })
		c.Policies = append(c.Policies, signed)
		return nil
	})
}

// KeepPolicies forgets the manifests of policies, but for those with these texts.
func (s *Service) KeepPolicies(texts map[string]bool) error {
	isUnwanted := func(signed fleet.Signed) bool { return !texts[signed.Text] }
	if !slices.ContainsFunc(s.catalog.Load().Policies, isUnwanted) {
		return nil
	}
	return s.change(func(c *catalog) error {
		c.Policies = slices.DeleteFunc(c.Policies, isUnwanted)
		return nil
	})
}

// SignedPolicy returns a policy's manifest with its present signature, if it has one, and the rotations that lead to its key.
func (s *Service) SignedPolicy(text string) (signed fleet.Signed, rotations []fleet.Signed) {
	c := s.catalog.Load()
	for _, signed := range c.Policies {
		if signed.Text == text {
			return signed, c.Rotations
		}
	}
	return fleet.Signed{Text: text}, c.Rotations
}
