package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"sync"

	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// What a relay tells the lead of its caller. They are believed only from a holder of the authority's key.
const (
	keyHeader       = "Edgectl-Caller-Key"
	addressHeader   = "Edgectl-Caller-Address"
	transportHeader = "Edgectl-Caller-Transport"
	// strangerHeader asks for a 102 once the caller has authenticated, since only the lead can tell.
	strangerHeader = "Edgectl-Caller-Stranger"
)

// deposedHeader marks the refusal of a relay that does not lead, and has done nothing about the request.
const deposedHeader = "Edgectl-Deposed"

var errDeposed = errors.New("it no longer leads")

func hasBody(r *http.Request) bool { return r.Method != http.MethodGet && r.ContentLength != 0 }

// origin stands for the lead in the requests that are passed to it.
var origin, _ = url.Parse(transport.Origin)

// Wrap returns the request that passes r on to the lead.
func Wrap(ctx context.Context, r *http.Request) *http.Request {
	stranger := !transport.Trusted(r)
	if stranger {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: func(status int, _ textproto.MIMEHeader) error {
			if status == http.StatusProcessing {
				transport.Trust(r)
			}
			return nil
		}})
	}
	out := r.Clone(ctx)
	out.RequestURI, out.Close, out.TransferEncoding, out.URL.Scheme, out.URL.Host = "", false, nil, origin.Scheme, origin.Host
	if !hasBody(r) {
		out.Body, out.ContentLength = nil, 0
	}
	for _, name := range []string{"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Upgrade", "Expect", keyHeader, strangerHeader} {
		out.Header.Del(name)
	}
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		out.Header.Set(keyHeader, base64.StdEncoding.EncodeToString(r.TLS.PeerCertificates[0].RawSubjectPublicKeyInfo))
	}
	if stranger {
		out.Header.Set(strangerHeader, "1")
	}
	out.Header.Set(addressHeader, r.RemoteAddr)
	out.Header.Set(transportHeader, string(transport.KindOf(r)))
	return out
}

// unwrap returns a request of another relay's as its caller made it.
func unwrap(w http.ResponseWriter, r *http.Request) *http.Request {
	transport.Trust(r)
	address := r.Header.Get(addressHeader)
	if address == "" {
		return r // it is that relay's own
	}
	trust := func() {}
	if r.Header.Get(strangerHeader) != "" {
		trust = sync.OnceFunc(func() { w.WriteHeader(http.StatusProcessing) })
	}
	r = transport.Forwarded(r, transport.Kind(r.Header.Get(transportHeader)), trust)
	r.RemoteAddr, r.TLS = address, new(tls.ConnectionState)
	if key, _ := base64.StdEncoding.DecodeString(r.Header.Get(keyHeader)); len(key) > 0 {
		r.TLS.PeerCertificates = []*x509.Certificate{{RawSubjectPublicKeyInfo: key}}
	}
	return r
}

// pass has the lead serve a request. It fails only if nothing has been written, and that can safely be tried again,
// though after errDeposed the body has been spent.
// waiting bounds the wait for a connection.
func (p *peer) pass(waiting context.Context, w http.ResponseWriter, r *http.Request) error {
	lines := &p.requests
	if r.URL.Path == wire.LinkPath {
		lines = &p.links
	}
	conn, release, err := lines.take(waiting)
	if err != nil {
		return err
	}
	defer release()
	if before := p.node.Before; before != nil && before(w, r, conn) {
		return nil
	}
	if r.ProtoMajor == 1 {
		_ = http.NewResponseController(w).EnableFullDuplex() // it is there for HTTP/1
	}
	response, err := conn.RoundTrip(Wrap(r.Context(), r))
	if err != nil && r.Method == http.MethodGet {
		return err
	} else if err != nil {
		panic(http.ErrAbortHandler) // it may have taken effect, which only a break tells the caller
	}
	defer response.Body.Close()
	if response.Header.Get(deposedHeader) != "" {
		return errDeposed
	}
	_, finish := tie(p.ctx, w, r)
	defer finish()
	// Closing the body is what ends a request that has been answered, while it still reads the caller's.
	defer context.AfterFunc(r.Context(), func() { _ = response.Body.Close() })()
	copyResponse(w, response)
	return nil
}

// copyResponse writes the lead's response as it comes, and breaks it off if that does not end well.
func copyResponse(w http.ResponseWriter, response *http.Response) {
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	out := flusher{w, http.NewResponseController(w)}
	if response.ContentLength < 0 {
		_ = out.control.Flush() // a write says if the caller has gone
	}
	if err := transport.Pass(out, response.Body); !errors.Is(err, io.EOF) {
		panic(http.ErrAbortHandler)
	}
}

type flusher struct {
	w       io.Writer
	control *http.ResponseController
}

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err == nil {
		err = f.control.Flush()
	}
	return n, err
}
