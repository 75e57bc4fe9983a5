package streams

import (
	"io"
	"net/http"
	"time"
)

const (
	// maxInFlight bounds what all bots together have sent that is not yet on disk, and apart from that all who publish.
	maxInFlight = 128 << 20
	// stallTime is how long a sender may take over each pieceSize of a body.
	stallTime = time.Minute
	pieceSize = 32 << 10
)

// pacedBody ends a request whose sender has stalled, since it holds memory that others wait for.
type pacedBody struct {
	body    io.Reader
	control *http.ResponseController
	left    int // of the present piece
}

func newPacedBody(w http.ResponseWriter, r *http.Request) *pacedBody {
	return &pacedBody{body: r.Body, control: http.NewResponseController(w)}
}

func (b *pacedBody) Read(p []byte) (int, error) {
	if b.left <= 0 {
		_ = b.control.SetReadDeadline(time.Now().Add(stallTime))
		b.left = pieceSize
	}
	n, err := b.body.Read(p)
	b.left -= n
	return n, err
}

// end lifts the deadline, for as long as it is the relay that keeps the request waiting.
func (b *pacedBody) end() {
	_ = b.control.SetReadDeadline(time.Time{})
	b.left = 0
}
