package transport

import "net/http"

// capStream is where every bulk stream passes, whichever connection carries it.
func (c *Conn) capStream(s Stream) Stream { return s }

// capRoundTrip is where every bulk request passes, whichever connection carries it.
func (c *Conn) capRoundTrip(next http.RoundTripper, r *http.Request) (*http.Response, error) {
	return next.RoundTrip(r)
}
