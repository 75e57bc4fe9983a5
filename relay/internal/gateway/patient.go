package gateway

import (
	"io"
	"net/http"
	"time"
)

// Patient returns a writer of a response that gives up on a caller who has stopped reading for so long.
func Patient(w http.ResponseWriter, patience time.Duration) io.Writer { return patient{w, patience} }

type patient struct {
	w        http.ResponseWriter
	patience time.Duration
}

func (p patient) Write(data []byte) (int, error) {
	_ = http.NewResponseController(p.w).SetWriteDeadline(time.Now().Add(p.patience))
	return p.w.Write(data)
}
