package transport

import (
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

// writeGrace is how long a Write in progress may go on after Close. Cutting it short
// resets the stream, which may cost the peer what was written before.
const writeGrace = 250 * time.Millisecond

type streamKey struct{}

// Accept is the relay's end of Conn.Open. It sends 200, and each Write is flushed. Close,
// from any goroutine, unblocks Read and Write. The peer sees the end when the handler returns.
func Accept(w http.ResponseWriter, r *http.Request) (io.ReadWriteCloser, error) {
	s, ok := r.Context().Value(streamKey{}).(*serverStream)
	if !ok {
		s = new(serverStream)
	}
	if err := s.accept(w, r); err != nil {
		return nil, err
	}
	if ok {
		s.takeOver(w)
	}
	return s, nil
}

func (s *serverStream) accept(w http.ResponseWriter, r *http.Request) error {
	s.w, s.body, s.control = w, r.Body, http.NewResponseController(w)
	if r.ProtoMajor == 1 {
		if err := s.control.EnableFullDuplex(); err != nil {
			return err
		}
	}
	w.Header().Set("Content-Type", binaryType)
	w.WriteHeader(http.StatusOK)
	return s.control.Flush()
}

// takeOver has writes go straight to an HTTP/3 stream, which finish must then close.
func (s *serverStream) takeOver(w http.ResponseWriter) {
	if streamer, ok := w.(http3.HTTPStreamer); ok {
		s.h3 = streamer.HTTPStream()
	}
}

type serverStream struct {
	w       io.Writer
	body    io.ReadCloser
	control *http.ResponseController // nil until accepted
	h3      *http3.Stream            // taken over from w, on HTTP/3

	writer sync.Mutex // held throughout a Write

	mu              sync.Mutex
	closed, writing bool
}

func (s *serverStream) Read(p []byte) (int, error) {
	n, err := s.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.closed {
			err = net.ErrClosed
		}
	}
	return n, err
}

func (s *serverStream) Write(p []byte) (int, error) {
	s.writer.Lock()
	defer s.writer.Unlock()
	s.mu.Lock()
	closed := s.closed
	s.writing = !closed
	s.mu.Unlock()
	if closed {
		return 0, net.ErrClosed
	}

	n, err := s.flush(p)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing = false
	if s.closed && err == nil {
		_ = s.control.SetWriteDeadline(time.Time{})
	}
	return n, err
}

func (s *serverStream) flush(p []byte) (int, error) {
	if s.h3 != nil {
		return writeH3(s.h3, p)
	}
	n, err := s.w.Write(p)
	if err == nil {
		err = s.control.Flush()
	}
	return n, err
}

func (s *serverStream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	if s.writing {
		_ = s.control.SetWriteDeadline(time.Now().Add(writeGrace))
	}
	return s.control.SetReadDeadline(time.Unix(1, 0))
}

// abort breaks off a stream that was taken over, as net/http does to any other when its handler panics.
func (s *serverStream) abort() {
	if s.h3 != nil {
		s.h3.CancelWrite(quic.StreamErrorCode(http3.ErrCodeInternalError))
	}
}

// finish runs when the handler has returned. After it, no goroutine that the handler left
// behind can touch the ResponseWriter, which net/http is about to reuse.
func (s *serverStream) finish() {
	if s.control == nil {
		return
	}
	_ = s.Close()
	s.writer.Lock()
	defer s.writer.Unlock()
	s.w = nil
	if s.h3 != nil {
		s.h3.CancelRead(quic.StreamErrorCode(http3.ErrCodeNoError))
		_ = s.h3.Close()
	}
}
