package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

type loginOptions struct {
	token tokenFlags
	route routeFlags
}

func (a *App) loginCommand() *cobra.Command {
	var o loginOptions
	cmd := &cobra.Command{
		Use:     "login --token TOKEN",
		Short:   "Join a fleet as a person, with an invite",
		Example: "  edgectl login --token TOKEN\n  edgectl login --token-file invite.txt --context staging",
		Long: `Join a fleet with an invite. A key is made on this machine and saved as a context, which
becomes the current one. --context names it.`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.login(cmd.Context(), &o) },
	}
	o.token.add(cmd, "edgectl access invite")
	o.route.add(cmd)
	return cmd
}

func (a *App) login(ctx context.Context, o *loginOptions) error {
	token, err := o.token.read(ctx, a)
	if err != nil {
		return err
	} else if token == "" {
		return fleet.Invalid("no token was given").
			WithHint("an admin makes one with `edgectl access invite`; give it with --token, --token-file or %s", tokenVariable)
	}
	options := a.options()
	options.Transport, options.Proxy = o.route.transport.value, o.route.proxy
	if options.ProxyCA, err = o.route.proxyCA(ctx, a); err != nil {
		return err
	}
	c, err := client.Login(ctx, token, options)
	if err != nil {
		return err
	}
	defer c.Close()
	who, err := c.Whoami(ctx)
	if err != nil {
		return err
	}
	return show(a, struct {
		Context string `json:"context"`
		*fleet.Whoami
	}{c.Context(), who}, func() {
		role := string(who.Role)
		if who.Bots != "" {
			role += " of " + who.Bots
		}
		a.Screen.Out.Linef("Logged in as %s (%s). The current context is %s.", who.Name, role, c.Context())
	})
}
