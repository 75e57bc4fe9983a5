package relay_test

import (
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transport"
)

func TestBotsAndOperatorsGetThroughRealProxies(t *testing.T) {
	t.Parallel()
	const shortTimeout = 2 * time.Second
	proxied := func(address string) string {
		_, port, _ := net.SplitHostPort(address)
		return net.JoinHostPort(testnet.ProxiedHost, port)
	}
	squid := func(config testnet.SquidConfig) func(*tf.Fleet) string {
		return func(f *tf.Fleet) string {
			f.Config.Advertise, f.Config.AdvertiseTunnel = []string{proxied(f.Config.Listen)}, []string{"http://" + proxied(f.Config.TunnelListen)}
			return testnet.Squid(f.T, config).URL
		}
	}
	nginx := func(config testnet.NginxConfig) func(*tf.Fleet) string {
		return func(f *tf.Fleet) string {
			f.Config.Advertise = []string{tf.FreeAddress(f.T)} // nothing listens there
			f.Config.AdvertiseTunnel = []string{testnet.Nginx(f.T, "http://"+f.Config.TunnelListen, config)}
			return ""
		}
	}
	for name, c := range map[string]struct {
		arrange func(*tf.Fleet) (proxy string)
		want    []string
	}{
		"squid with a password":     {squid(testnet.SquidConfig{Password: true}), []string{"h2"}},
		"squid with no CONNECT":     {squid(testnet.SquidConfig{DenyConnect: true}), []string{"sse", "poll"}},
		"nginx with short timeouts": {nginx(testnet.NginxConfig{Timeout: shortTimeout, Prefix: "/edge", TLS: true}), []string{"sse"}},
		"nginx that buffers":        {nginx(testnet.NginxConfig{Buffering: true}), []string{"poll"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var proxy string
			f := tf.Start(t, func(f *tf.Fleet) {
				f.Config.TunnelListen = tf.FreeAddress(t)
				proxy = c.arrange(f)
			})
			bot := f.NewBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec})
			bot.Proxy = proxy
			bot.Start()
			f.AwaitBot("a", "to settle", func(b *fleet.Bot) bool { return slices.Contains(c.want, b.Transport) })

			var far *client.Client
			tf.Within(t, shortTimeout, func() error {
				invite, err := f.Invite(t.Context(), fleet.InviteRequest{Grant: fleet.Grant{Name: "far-" + fleet.NewRunID().String(), Role: fleet.RoleOperator}})
				tf.Check(t, err)
				far, err = client.Login(t.Context(), invite.Token, client.Options{Config: t.TempDir(), Proxy: proxy})
				return err
			})
			defer far.Close()
			request, out := tf.Shell("a", "head -c 3000000 /dev/zero"), &stepWriter{Writer: io.Discard, step: func(int) {}}
			request.Stdout = out
			if run, err := far.Send(t.Context(), request); err != nil || !run.OK() || out.written != 3000000 {
				t.Fatalf("got %d bytes, %v", out.written, err)
			}

			tf.Within(t, shortTimeout, func() error {
				checks, err := bot.Doctor(t.Context())
				tf.Check(t, err)
				if slices.ContainsFunc(checks, func(c transport.Check) bool { return c.OK && c.Name == "h3" }) {
					t.Fatalf("the doctor says %+v", checks)
				} else if !slices.ContainsFunc(checks, func(check transport.Check) bool { return check.OK && slices.Contains(c.want, check.Name) }) {
					return fmt.Errorf("the doctor says %+v", checks)
				}
				return nil
			})
		})
	}
}
