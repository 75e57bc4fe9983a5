package transport

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// proxy is a forward proxy. A nil one stands for the direct way.
type proxy struct {
	url         *url.URL // its host has a port
	authorities []byte
	userAgent   string
}

// proxyError is a failure to reach a proxy, or its refusal.
type proxyError struct {
	address string
	status  int // 0 if it did not answer
	err     error
}

func (e *proxyError) Unwrap() error { return e.err }

func (e *proxyError) Error() string {
	switch e.status {
	case 0:
		return fmt.Sprintf("the proxy %s cannot be reached: %s", e.address, explain(e.err))
	case http.StatusProxyAuthRequired:
		return fmt.Sprintf("the proxy %s wants a user name and password that it knows (407)", e.address)
	}
	return fmt.Sprintf("the proxy %s answered %d %s", e.address, e.status, http.StatusText(e.status))
}

// parseProxy never quotes text: a mistyped password can end up in any part of a URL.
func parseProxy(text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	malformed := errors.New("the proxy's URL is malformed: write http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, " +
		"and percent-encode any of / ? # % in the password")
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, malformed
	}
	if u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the proxy's URL must start with http:// or https://: other kinds, such as SOCKS, are not supported")
	}
	u.Host = hostPort(u)
	if !validPort(u.Port()) {
		return nil, malformed
	}
	return u, nil
}

// hostPort returns the address of an http or https URL.
func hostPort(u *url.URL) string {
	port := "80"
	if u.Scheme == "https" {
		port = "443"
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
}

// parseAuthorities returns the system's authorities and those in file, or nil for the system's alone.
func parseAuthorities(file []byte) (*x509.CertPool, error) {
	if len(file) == 0 {
		return nil, nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	// Windows exports a certificate as DER, and its editors add a BOM or save as UTF-16.
	if certificate, err := x509.ParseCertificate(file); err == nil {
		pool.AddCert(certificate)
		return pool, nil
	}
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if !pool.AppendCertsFromPEM(text) {
		return nil, errors.New("the proxy's CA file holds no certificate: it needs a block that starts with -----BEGIN CERTIFICATE-----")
	}
	return pool, nil
}

// proxyFor returns the proxy for requests in scheme to address, or nil if there is none.
func (d *Dialer) proxyFor(scheme, address string) (*proxy, error) {
	text, source := d.Proxy, ""
	if text == "" {
		text, source = environmentProxy(scheme, address)
		if text == "" {
			return nil, nil
		}
		source += ": "
	}
	u, err := parseProxy(text)
	if err != nil {
		return nil, fmt.Errorf("%s%w", source, err)
	}
	return &proxy{u, d.ProxyCA, d.userAgent()}, nil
}

// proxied reports whether a proxy, even a mistyped one, is set for address.
func (d *Dialer) proxied(address string) bool {
	via, err := d.proxyFor("https", address)
	return via != nil || err != nil
}

// environmentProxy prefers the scheme's own variable, but any of them keeps connections from going direct.
func environmentProxy(scheme, address string) (text, variable string) {
	// httpproxy is asked only about NO_PROXY and loopback, since it ignores a proxy that it cannot parse.
	exempt := httpproxy.Config{HTTPSProxy: "proxy", NoProxy: cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy"))}
	if u, _ := exempt.ProxyFunc()(&url.URL{Scheme: "https", Host: address}); u == nil {
		return "", ""
	}
	for _, name := range []string{scheme + "_proxy", "https_proxy", "http_proxy", "all_proxy"} {
		for _, variable := range []string{strings.ToUpper(name), name} {
			if text := strings.TrimSpace(os.Getenv(variable)); text != "" {
				return text, variable
			}
		}
	}
	return "", ""
}

// dial connects to the proxy itself.
func (p *proxy) dial(ctx context.Context, d *Dialer) (net.Conn, error) {
	var roots *x509.CertPool
	var err error
	if p.url.Scheme == "https" {
		if roots, err = parseAuthorities(p.authorities); err != nil {
			return nil, err
		}
	}
	conn, err := d.dialTCP(ctx, p.url.Host)
	if err != nil {
		return nil, &proxyError{address: p.url.Host, err: err}
	}
	if p.url.Scheme != "https" {
		return conn, nil
	}
	secure := tls.Client(conn, &tls.Config{RootCAs: roots, ServerName: p.url.Hostname()})
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, &proxyError{address: p.url.Host, err: err}
	}
	return secure, nil
}

// connect returns a TCP connection to address, on which the caller speaks first.
func (p *proxy) connect(ctx context.Context, d *Dialer, address string) (net.Conn, error) {
	if p == nil {
		return d.dialTCP(ctx, address)
	}
	conn, err := p.dial(ctx, d)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	status, err := p.ask(conn, address)
	if !stop() {
		return nil, ctx.Err()
	}
	if status/100 != 2 {
		_ = conn.Close()
		return nil, &proxyError{p.url.Host, status, err}
	}
	return conn, nil
}

// ask sends CONNECT and returns the answer's status.
func (p *proxy) ask(conn net.Conn, address string) (int, error) {
	request := &http.Request{
		Method: http.MethodConnect,
		URL:    &url.URL{Opaque: address},
		Host:   address,
		Header: http.Header{"User-Agent": {p.userAgent}},
	}
	if user := p.url.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return 0, err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxHeaderBytes)), request) //nolint:bodyclose // its body is the connection
	if err != nil {
		return 0, err
	}
	return response.StatusCode, nil
}
