package wire

import "github.com/edgectl/edgectl/fleet"

// A new key, shown as the client certificate, is let in by single sign-on in two steps.
const (
	SignInStartPath  = "/v1/sso/start"
	SignInFinishPath = "/v1/sso/finish"
)

// SignInStart is the request to SignInStartPath. With no Redirect it asks for a device code.
type SignInStart struct {
	// Redirect is the loopback URL to which the provider sends the browser back, with State.
	Redirect string `json:"redirect,omitempty"`
	State    string `json:"state,omitempty"`
	// Verifier is PKCE's secret. Only its hash goes in the link.
	Verifier string `json:"verifier,omitempty"`
}

// SignInStarted is the answer to a SignInStart.
type SignInStarted struct {
	// Link is the provider's page to open.
	Link string `json:"link"`
	// The rest are for a device code. The person types UserCode. Interval is the seconds between two tries to finish.
	UserCode   string `json:"user_code,omitempty"`
	DeviceCode string `json:"device_code,omitempty"`
	Interval   int64  `json:"interval,omitempty"`
}

// SignInFinish is the request to SignInFinishPath. It has the SignInStart and the Code that the browser brought, or a DeviceCode.
type SignInFinish struct {
	SignInStart
	Code       string `json:"code,omitempty"`
	DeviceCode string `json:"device_code,omitempty"`
	// Group, if set, is the one whose grant the person asks for.
	Group string `json:"group,omitempty"`
}

// SignInFinished is the answer to a SignInFinish.
type SignInFinished struct {
	// SignIn is nil while the person has yet to approve a device code. SlowDown then asks for a longer interval.
	SignIn   *fleet.SignIn `json:"sign_in,omitempty"`
	SlowDown bool          `json:"slow_down,omitempty"`
}
