package fleet

import (
	"errors"
	"fmt"
	"net/http"
)

// ProblemMediaType is that of a Problem on HTTP.
const ProblemMediaType = "application/problem+json"

// Problem is a refusal with its cause and the next step. On HTTP it is an
// RFC 9457 problem document.
type Problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail" doc:"What happened."`
	Hint   string `json:"hint,omitempty" doc:"What to do next."`
	// Bots is set with status 428: the bots that the run would change.
	Bots []string `json:"bots,omitempty"`
}

// Problemf returns a problem with an HTTP status.
func Problemf(status int, format string, args ...any) *Problem {
	return &Problem{Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

// Invalid is the problem of a request that is wrong in itself.
func Invalid(format string, args ...any) *Problem {
	return Problemf(http.StatusBadRequest, format, args...)
}

// Denied is the problem of an identity that may not do what it asked.
func Denied(format string, args ...any) *Problem {
	return Problemf(http.StatusForbidden, format, args...)
}

// NotFound is the problem of a name that means nothing to this identity.
func NotFound(format string, args ...any) *Problem {
	return Problemf(http.StatusNotFound, format, args...)
}

// Conflict is the problem of a request that the fleet's state rules out.
func Conflict(format string, args ...any) *Problem {
	return Problemf(http.StatusConflict, format, args...)
}

// WithHint sets the next step, and returns p.
func (p *Problem) WithHint(format string, args ...any) *Problem {
	p.Hint = fmt.Sprintf(format, args...)
	return p
}

// Suggest sets the hint to the candidate nearest to word, if one is near, and returns p.
func (p *Problem) Suggest(word string, candidates []string) *Problem {
	if near := Nearest(word, candidates); near != "" {
		p.Hint = fmt.Sprintf("did you mean %s?", near)
	}
	return p
}

func (p *Problem) Error() string {
	if p.Hint == "" {
		return p.Detail
	}
	return p.Detail + "; " + p.Hint
}

// Final reports whether the request itself was turned down, so that to wait will not help.
// Any other problem is one of load or of the server.
func (p *Problem) Final() bool { return p.Status < http.StatusTooManyRequests }

// GetStatus returns the HTTP status.
func (p *Problem) GetStatus() int { return p.Status }

// ContentType returns the media type of a problem document.
func (p *Problem) ContentType(string) string { return ProblemMediaType }

// AsProblem returns the Problem in err's chain. Any other error becomes an internal one.
func AsProblem(err error) *Problem {
	if p, ok := errors.AsType[*Problem](err); ok {
		return p
	}
	return Problemf(http.StatusInternalServerError, "%v", err)
}
