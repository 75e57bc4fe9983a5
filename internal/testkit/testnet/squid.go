package testnet

import (
	"crypto/rand"
	"fmt"
	"net/url"
	"os/exec"
	"testing"
)

const (
	// ProxiedHost is a name for 127.0.0.1 that only Squid resolves, so to reach it proves the way taken.
	ProxiedHost = "relay.proxied.test"

	squidUser, squidPassword = "bot", "open:sesame"
)

// SquidConfig says how a Squid differs from one that lets anybody reach 127.0.0.1.
type SquidConfig struct {
	DenyConnect bool
	Password    bool
	TLS         bool // it is an https:// proxy
}

// Proxy is a running forward proxy.
type Proxy struct {
	Addr string
	URL  string // with the password, if it wants one
	CA   []byte // PEM, if it speaks TLS
}

// Squid starts a real squid on loopback, which ends with the test.
func Squid(t testing.TB, config SquidConfig) Proxy {
	t.Helper()
	squid, dir := Need(t, "squid"), newFolder(t)
	var proxy Proxy
	u := url.URL{Scheme: "http"}
	var rules, portOptions string
	if config.TLS {
		var certificate, key string
		certificate, key, proxy.CA = dir.certify()
		u.Scheme, portOptions = "https", fmt.Sprintf("tls-cert=%s tls-key=%s", certificate, key)
	}
	if config.DenyConnect {
		rules += "http_access deny CONNECT\n"
	}
	if config.Password {
		u.User = url.UserPassword(squidUser, squidPassword)
		helper := dir.write("auth.sh", fmt.Sprintf(
			`while read -r line; do if [ "$line" = "%s %s" ]; then echo OK; else echo ERR; fi; done`, squidUser, squidPassword))
		rules += "auth_param basic program /bin/sh " + helper + "\nacl known proxy_auth REQUIRED\nhttp_access deny !known\n"
	}
	proxy.Addr = dir.serve(func(address string) *exec.Cmd {
		file := dir.write("squid.conf", fmt.Sprintf(`%s_port %s %s
%s
acl here dst 127.0.0.1
http_access allow here
http_access deny all
hosts_file %s
dns_nameservers 127.0.0.1
visible_hostname localhost
pinger_enable off
pid_filename none
access_log none
cache_log /dev/null
cache_mem 8 MB
max_filedescriptors 4096
shutdown_lifetime 0 seconds
`, u.Scheme, address, portOptions, rules, dir.write("hosts", "127.0.0.1 localhost "+ProxiedHost+"\n")))
		// The name keeps its shared memory apart from another squid's.
		return exec.Command(squid, "-N", "-d1", "-n", rand.Text(), "-f", file)
	})
	u.Host = proxy.Addr
	proxy.URL = u.String()
	return proxy
}
