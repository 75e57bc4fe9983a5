package cli

import (
	"context"
	"errors"
	"io"
	"net"
	"os/signal"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/await"
)

const (
	// maxForwards is how many addresses one command forwards to.
	maxForwards = 64
	// hangUpGrace is how long the last bytes have to pass after ssh, as it exits, has hung up on its ProxyCommand.
	hangUpGrace = 2 * time.Second
	// acceptPause follows a failure to accept a connection, as when this process has no more files.
	acceptPause = time.Second
)

func (a *App) forwardCommand() *cobra.Command {
	var stdio bool
	cmd := &cobra.Command{
		Use:   "forward BOT [LOCAL:]HOST:PORT...",
		Short: "Reach a port on a bot's machine or network",
		Long: `Join the port LOCAL of this machine's loopback to HOST:PORT, as the bot sees that address.
With no LOCAL a free port is picked, and printed. The machine's owner must list the address under allow.forward.

Connections outlive a lost link and a restart of the relay. Ctrl-C stops.`,
		Example: `  edgectl forward shop-17 8080:127.0.0.1:80
  edgectl forward shop-17 127.0.0.1:5432 printer.lan:631
  ssh -o ProxyCommand='edgectl forward %h 127.0.0.1:22 --stdio' till@shop-17`,
		Args:              takes(2, many),
		ValidArgsFunction: first(a.completeBots),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			routes, err := parseForwards(args[1:])
			if err != nil {
				return err
			}
			if !stdio {
				return a.forwardPorts(ctx, c, args[0], routes)
			}
			if len(routes) > 1 || routes[0].localPort != 0 {
				return fleet.Invalid("--stdio carries one connection, and listens on no port").WithHint("give one HOST:PORT, with no LOCAL")
			}
			return a.forwardStdio(ctx, c, args[0], routes[0].to)
		}),
	}
	cmd.Flags().BoolVar(&stdio, "stdio", false, "carry one connection on standard input and output, as ssh's ProxyCommand")
	return cmd
}

// forwardRoute is one [LOCAL:]HOST:PORT. A localPort of 0 means any.
type forwardRoute struct {
	localPort int
	to        string
}

var (
	forwardPattern = regexp.MustCompile(`^(?:(\d+):)?((\[[^\]]+\]|[^:\[\]/]+):[\w-]+)$`)
	portsOnly      = regexp.MustCompile(`^(\d*:)?\d+$`)
	withBindHost   = regexp.MustCompile(`^(\[[^\]]+\]|[^:]*):(\d+:.+:\d+)$`)
)

func parseForwards(texts []string) (routes []forwardRoute, err error) {
	if len(texts) > maxForwards {
		return nil, fleet.Invalid("one command forwards to at most %d addresses", maxForwards)
	}
	for _, text := range texts {
		route, err := parseForward(text)
		if err != nil {
			return nil, err
		}
		routes = append(routes, route)
	}
	return routes, nil
}

func parseForward(text string) (forwardRoute, error) {
	shown := fleet.Clip(text, 80)
	if portsOnly.MatchString(text) {
		at := strings.LastIndex(text, ":") + 1
		meant := strings.TrimPrefix(text[:at]+"127.0.0.1:"+text[at:], ":")
		return forwardRoute{}, fleet.Invalid("%q names no host", shown).WithHint("for the bot's own machine, write %s", fleet.Clip(meant, 80))
	}
	parts := forwardPattern.FindStringSubmatch(text)
	if bound := withBindHost.FindStringSubmatch(text); parts == nil && bound != nil {
		return forwardRoute{}, fleet.Invalid("%q names an address to listen on, and a forward listens only on loopback", shown).
			WithHint("write %s", fleet.Clip(bound[2], 80))
	}
	if parts == nil {
		return forwardRoute{}, fleet.Invalid("%q is not [LOCAL:]HOST:PORT", shown).WithHint("write it like 8080:127.0.0.1:80, printer.lan:631 or [::1]:22")
	}
	if parts[1] == "" {
		return forwardRoute{to: parts[2]}, nil
	}
	port, err := strconv.ParseUint(parts[1], 10, 16)
	if err != nil {
		return forwardRoute{}, fleet.Invalid("the local port of %q is not from 1 to 65535", shown)
	}
	return forwardRoute{int(port), parts[2]}, nil
}

// forwarding is what a forward says once it listens.
type forwarding struct {
	Listen string `json:"listen"`
	To     string `json:"to"`
}

// forwardPorts says nothing of any port until all of them are sure to work.
func (a *App) forwardPorts(ctx context.Context, c *client.Client, bot string, routes []forwardRoute) error {
	// To die with the terminal would leave the bot holding each connection for our return.
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		var unwatch func()
		ctx, unwatch = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer unwatch()
	}
	serving, ctx := errgroup.WithContext(ctx)
	listeners := make([]*net.TCPListener, len(routes))
	forwards := make([]*client.Forward, len(routes))
	// All of them go with the one link, so the first speaks for the rest.
	onLink := a.noteForwardLink(bot)
	for i, route := range routes {
		var err error
		if listeners[i], err = listenOnLoopback(route.localPort); err != nil {
			return err
		}
		defer listeners[i].Close()
		if forwards[i], err = c.OpenForward(ctx, bot, route.to, onLink); err != nil {
			return err
		}
		defer forwards[i].Close()
		onLink = nil
	}
	for i, route := range routes {
		said := forwarding{listeners[i].Addr().String(), route.to}
		if a.json() {
			_ = a.Screen.Out.JSONLine(said) // it forwards even if nobody reads this
		} else {
			a.Screen.Out.Linef("Forwarding %s to %s on %s", said.Listen, said.To, bot)
		}
		serving.Go(func() error { return a.serveForward(listeners[i], forwards[i], route.to) })
	}
	return serving.Wait()
}

func listenOnLoopback(port int) (*net.TCPListener, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return nil, fleet.Conflict("%v", err).WithHint("choose another LOCAL, or leave it out to have a free port picked")
	}
	return listener, nil
}

func (a *App) noteForwardLink(bot string) func(error) {
	return func(cause error) {
		if cause == nil {
			a.Screen.Notef("edgectl: reconnected to %s", bot)
		} else {
			a.Screen.Notef("edgectl: reconnecting to %s: %s", bot, fleet.PrintableLine(cause.Error()))
		}
	}
}

// serveForward returns why the forward has ended, once its connections have.
func (a *App) serveForward(listener *net.TCPListener, forward *client.Forward, to string) error {
	life := forward.Life()
	defer context.AfterFunc(life, func() { _ = listener.Close() })()
	var carrying sync.WaitGroup
	defer carrying.Wait()
	note := func(err error) {
		if err != nil && life.Err() == nil {
			a.Screen.Notef("edgectl: %s: %s", to, fleet.PrintableLine(err.Error()))
		}
	}
	for life.Err() == nil {
		conn, err := listener.AcceptTCP()
		if err != nil {
			note(err)
			_ = await.Sleep(life, acceptPause)
			continue
		}
		carrying.Go(func() {
			// Browsers reset connections all the time, which is no news to their user.
			if err := forward.Carry(conn); !errors.Is(err, client.ErrHungUp) {
				note(err)
			}
		})
	}
	return context.Cause(life)
}

func (a *App) forwardStdio(ctx context.Context, c *client.Client, bot, to string) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	hungUp, unwatch := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer unwatch()
	context.AfterFunc(hungUp, func() { time.AfterFunc(hangUpGrace, func() { stop(io.EOF) }) })

	forward, err := c.OpenForward(ctx, bot, to, a.noteForwardLink(bot))
	if err != nil {
		return err
	}
	defer forward.Close()
	in, keyboard := a.Screen.In()
	conn := stdioConn{Reader: in, WriteCloser: a.Screen.Out.Remote(), closeWrite: a.Screen.Out.Close}
	if keyboard {
		// Nobody would press Ctrl-D for a server that has left.
		conn.closeWrite = func() error {
			stop(io.EOF)
			return nil
		}
	}
	if err := forward.Carry(conn); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// stdioConn is standard input and output as a connection.
type stdioConn struct {
	io.Reader
	io.WriteCloser
	closeWrite func() error
}

func (s stdioConn) CloseWrite() error { return s.closeWrite() }
