package fleet

import "time"

// SignInLife is how long a sign-in at the identity provider gives access.
const SignInLife = 12 * time.Hour

// SSOGroup maps a group of the identity provider to a grant, whose Name is the group's.
type SSOGroup struct {
	Grant
	Created time.Time `json:"created"`
	By      string    `json:"by"`
}

// SSO is how a relay does single sign-on.
type SSO struct {
	Issuer string     `json:"issuer" doc:"Empty if the relay has no identity provider."`
	Client string     `json:"client"`
	Token  string     `json:"token" doc:"What people sign in with. It holds the relay's addresses and authority, and no secret."`
	Groups []SSOGroup `json:"groups"`
}

// SSOChange is a mapping that has been made, replaced or removed.
type SSOChange struct {
	SSOGroup
	Token string      `json:"token,omitempty" doc:"What the group's people sign in with. It is no secret."`
	Ended []EndedWork `json:"ended" doc:"The open requests of those whose grant this changed."`
}

// SignIn is a person who has just signed in.
type SignIn struct {
	Identity
	Groups []string `json:"groups" doc:"All of their groups that are mapped."`
}
