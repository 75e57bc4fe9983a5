package fleet

import "time"

// Role is what an identity may do, before any narrowing.
type Role string

// The roles. Each of viewer, operator and admin may do all that the one before may.
const (
	RoleViewer   Role = "viewer"   // looks, and sends read-only actions
	RoleOperator Role = "operator" // sends any action, and cancels runs
	RoleAdmin    Role = "admin"    // enrols and labels bots, gives access, reads the audit log
	RoleDevice   Role = "device"   // has no right over bots
	RoleBot      Role = "bot"      // an enrolled bot; it cannot be granted
)

// Grant is a role and its narrowing. An empty field narrows nothing.
type Grant struct {
	Name    string   `json:"name"`
	Role    Role     `json:"role" enum:"viewer,operator,admin,device"`
	Bots    string   `json:"bots,omitempty" doc:"A target of names, globs and labels."`
	Actions []string `json:"actions,omitempty"`
	Streams []string `json:"streams,omitempty"`
}

// Identity is a person or a program that may call the relay.
type Identity struct {
	Grant
	Kind    IdentityKind `json:"kind" enum:"certificate,key,sso"`
	CLI     bool         `json:"cli,omitempty" doc:"Whether its key is one for EDGECTL_ACCESS_KEY."`
	Group   string       `json:"group,omitempty" doc:"The group of the identity provider that gives it its grant."`
	State   AccessState  `json:"state,omitempty" enum:"active,expired,keyless,unmapped,revoked"`
	Until   time.Time    `json:"until,omitzero" doc:"When it ends. Missing if it does not."`
	Created time.Time    `json:"created"`
	By      string       `json:"by" doc:"The identity that let it in."`
}

// IdentityKind is how an identity proves itself.
type IdentityKind string

// The kinds of identity.
const (
	KindCertificate IdentityKind = "certificate"
	KindKey         IdentityKind = "key"
	// KindSSO signs in at the identity provider. Each sign-in lets in a certificate.
	KindSSO IdentityKind = "sso"
)

// AccessState says whether an identity can call the relay now, or why not.
type AccessState string

// The states of an identity.
const (
	AccessActive   AccessState = "active"
	AccessExpired  AccessState = "expired"
	AccessKeyless  AccessState = "keyless"  // its key was rotated away, and it has yet to get another
	AccessUnmapped AccessState = "unmapped" // none of its groups has a grant any more
	AccessRevoked  AccessState = "revoked"  // only a person of the identity provider stays listed so
)

// TokenRequest asks for an enrolment token.
type TokenRequest struct {
	Name   string `json:"name,omitempty" doc:"The bot's name. Without it, each bot brings its own."`
	Labels Labels `json:"labels,omitempty"`
	Uses   int    `json:"uses,omitempty" doc:"How many bots may enrol with it; 1 by default."`
	TTL    string `json:"ttl,omitempty" doc:"How long it is good for; 1h by default." example:"7d"`
	// Replace lets a new machine take over Name and its labels.
	Replace bool `json:"replace,omitempty"`
}

// InviteRequest asks for a token that a person logs in with.
type InviteRequest struct {
	Grant
	TTL   string `json:"ttl,omitempty" doc:"How long it is good for; 1h by default." example:"7d"`
	Until string `json:"until,omitempty" doc:"When the identity ends: a duration from now, or a time. By default that is when the caller does, if ever." example:"8h"`
}

// KeyRequest asks for a bearer key.
type KeyRequest struct {
	Grant
	Until string `json:"until,omitempty" doc:"When the identity ends: a duration from now, or a time. By default that is when the caller does, if ever." example:"8h"`
	CLI   bool   `json:"cli,omitempty" doc:"Make a key that also holds the relay's addresses and authority, for EDGECTL_ACCESS_KEY."`
}

// RotateRequest asks for an identity's key to be replaced.
type RotateRequest struct {
	Until string `json:"until,omitempty" doc:"A new end: a duration from now, or a time. By default the identity keeps its own." example:"90d"`
	TTL   string `json:"ttl,omitempty" doc:"How long a person's token is good for; 1h by default." example:"7d"`
}

// Rotation is an identity whose key has been replaced, with the means to have the next. A person of the identity provider just signs in again.
type Rotation struct {
	Identity
	Key    string      `json:"key,omitempty" doc:"The new bearer key, shown once."`
	Invite *Token      `json:"invite,omitempty" doc:"The token with which a person logs in again."`
	Ended  []EndedWork `json:"ended"`
}

// Token describes an enrolment token or an invite.
type Token struct {
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Labels  Labels    `json:"labels"`
	Replace bool      `json:"replace,omitempty"`
	Invite  *Grant    `json:"invite,omitempty" doc:"Set if the token is for a person."`
	Until   time.Time `json:"until,omitzero" doc:"When the person's access ends. Missing if it does not."`
	Uses    int       `json:"uses"`
	Used    int       `json:"used"`
	Expires time.Time `json:"expires"`
	State   string    `json:"state" enum:"active,used,expired,revoked"`
	By      string    `json:"by"`
	// Token is the secret string itself. It is shown once, when the token is made.
	Token string `json:"token,omitempty"`
}

// Key is a new bearer key, shown once.
type Key struct {
	Identity
	Key string `json:"key"`
}

// Whoami is the relay's answer to who is calling.
type Whoami struct {
	Grant
	Until        time.Time `json:"until,omitzero" doc:"When this key stops being good. Missing if it does not."`
	RelayVersion string    `json:"relay_version"`
}

// EndedWork is something that an identity had set going, and that its revocation ended.
type EndedWork struct {
	Kind string `json:"kind" doc:"Such as run, rollout or token."`
	ID   string `json:"id"`
	// Outcome is what became of it, such as "cancelled" or "paused".
	Outcome string `json:"outcome"`
}

// Revocation is an identity that has been shut out, and the work of its that this ended.
type Revocation struct {
	Identity
	Ended []EndedWork `json:"ended"`
}
