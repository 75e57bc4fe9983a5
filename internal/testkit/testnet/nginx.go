package testnet

import (
	"fmt"
	"os/exec"
	"testing"
	"time"
)

// NginxConfig says how an Nginx differs from a bare proxy_pass that does not buffer responses.
type NginxConfig struct {
	// Buffering holds responses until they end, whatever the server behind asks for.
	Buffering bool
	// Timeout cuts a request that has been silent this long, and closes idle connections.
	Timeout time.Duration
	// Prefix, such as "/edge", is the only path served. It is passed on as it is.
	Prefix string
	// TLS makes it end TLS, with a certificate that nobody trusts.
	TLS bool
	// Directives are added to the location.
	Directives string
}

// Nginx starts a real nginx on loopback as a reverse proxy for upstream, which is
// http://HOST:PORT or https://HOST:PORT, and returns its URL. It ends with the test.
func Nginx(t testing.TB, upstream string, config NginxConfig) string {
	t.Helper()
	nginx, dir := Need(t, "nginx"), newFolder(t)
	scheme, listen := "http", ";"
	if config.TLS {
		certificate, key, _ := dir.certify()
		scheme, listen = "https", fmt.Sprintf("ssl; ssl_certificate %s; ssl_certificate_key %s;", certificate, key)
	}
	location := "proxy_buffering off;"
	if config.Buffering {
		location = "proxy_buffering on; proxy_ignore_headers X-Accel-Buffering;"
	}
	if ms := config.Timeout.Milliseconds(); ms > 0 {
		for _, name := range []string{"proxy_read", "proxy_send", "client_body", "send", "keepalive"} {
			location += fmt.Sprintf(" %s_timeout %dms;", name, ms)
		}
	}
	address := dir.serve(func(address string) *exec.Cmd {
		return exec.Command(nginx, "-e", "stderr", "-p", dir.path, "-c", dir.write("nginx.conf", fmt.Sprintf(`
daemon off;
master_process off;
pid nginx.pid;
events { worker_connections 1000; }
http {
	access_log off;
	client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
	server {
		listen %s %s
		location %s/ { proxy_pass %s; proxy_ssl_protocols TLSv1.3; %s %s }
	}
}
`, address, listen, config.Prefix, upstream, location, config.Directives)))
	})
	return scheme + "://" + address + config.Prefix
}
