package cli

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/web"
	"github.com/edgectl/edgectl/fleet/client"
)

type webOptions struct {
	listen string
	noOpen bool
}

func (a *App) webCommand() *cobra.Command {
	var o webOptions
	cmd := &cobra.Command{
		Use:   "web",
		Short: "Open a live, read-only dashboard of the fleet and its entities",
		Long: `Serve the dashboard on this machine until Ctrl-C. It shows what this identity may see, and changes nothing.
The link that is printed signs in one browser, once. On a terminal it is opened for you.`,
		Example: `  edgectl web
  edgectl web --listen 127.0.0.1:7480 --no-open      # on a server; then: ssh -L 7480:127.0.0.1:7480 SERVER`,
		Args: takes(0, 0),
		RunE: a.remote(func(ctx context.Context, c *client.Client, _ []string) error { return a.serveDashboard(ctx, c, o) }),
	}
	cmd.Flags().StringVar(&o.listen, "listen", "127.0.0.1:0", "the loopback `ADDRESS` to serve on; port 0 is any that is free")
	cmd.Flags().BoolVar(&o.noOpen, "no-open", false, "only print the link")
	return cmd
}

func (a *App) serveDashboard(ctx context.Context, c *client.Client, o webOptions) error {
	who, err := c.Whoami(ctx)
	if err != nil {
		return err
	}
	server, err := web.Listen(c, o.listen)
	if err != nil {
		return err
	}
	link := server.Link()
	if err := show(a, map[string]string{"url": link}, func() { fmt.Fprintln(a.Screen.Out, link) }); err != nil {
		return err
	}
	a.Screen.Notef("The link signs in one browser as %s, within %.0f minutes. Ctrl-C ends the dashboard.", who.Name, web.LinkLife.Minutes())
	if opener := browser(link); opener != nil && !o.noOpen && a.fullScreen() {
		go opener.Run() //nolint:errcheck // the link is on the screen
	}
	return server.Serve(ctx)
}

// browser returns nil where there is no desktop, since a text browser would use the link up.
func browser(link string) *exec.Cmd {
	switch {
	case os.Getenv("SSH_CONNECTION") != "":
		return nil
	case runtime.GOOS == "darwin":
		return exec.Command("open", link)
	case runtime.GOOS == "windows":
		return exec.Command("rundll32", "url.dll,FileProtocolHandler", link)
	case os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") != "":
		return exec.Command("xdg-open", link)
	}
	return nil
}
