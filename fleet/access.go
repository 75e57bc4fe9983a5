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
	Kind    IdentityKind `json:"kind" enum:"certificate,key"`
	Created time.Time    `json:"created"`
	By      string       `json:"by" doc:"The identity that let it in."`
}

// IdentityKind is how an identity proves itself.
type IdentityKind string

// The kinds of identity.
const (
	KindCertificate IdentityKind = "certificate"
	KindKey         IdentityKind = "key"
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
	TTL string `json:"ttl,omitempty" doc:"How long it is good for; 1h by default." example:"7d"`
}

// Token describes an enrolment token or an invite.
type Token struct {
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Labels  Labels    `json:"labels"`
	Replace bool      `json:"replace,omitempty"`
	Invite  *Grant    `json:"invite,omitempty" doc:"Set if the token is for a person."`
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
	RelayVersion string `json:"relay_version"`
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
