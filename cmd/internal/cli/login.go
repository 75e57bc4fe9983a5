package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

type loginOptions struct {
	token  tokenFlags
	route  routeFlags
	sso    bool
	signIn client.SignInOptions
}

func (a *App) loginCommand() *cobra.Command {
	var o loginOptions
	cmd := &cobra.Command{
		Use:   "login [--sso] --token TOKEN",
		Short: "Join a fleet as a person, with an invite or by single sign-on",
		Example: `  edgectl login --token TOKEN
  edgectl login --token-file invite.txt --context staging
  edgectl login --sso --token TOKEN
  edgectl login --sso --device`,
		Long: `Join a fleet with an invite. A key is made on this machine and saved as a context, which
becomes the current one. --context names it.

With --sso you sign in at the fleet's identity provider, for 12 hours. Only the first time needs a token.`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.login(cmd.Context(), &o) },
	}
	o.token.add(cmd, "edgectl access invite or access sso")
	o.route.add(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&o.sso, "sso", false, "sign in at the fleet's identity provider, through a browser")
	flags.BoolVar(&o.signIn.Device, "device", false, "with --sso, get a code to type in a browser on any machine")
	flags.StringVar(&o.signIn.Group, "group", "", "with --sso, take the grant of this `GROUP` of yours (default: the strongest)")
	flags.Var(value(&o.signIn.Port, between(1, 65535)), "port", "with --sso, the `PORT` on 127.0.0.1 to which the browser comes back (default: any)")
	return cmd
}

func (a *App) login(ctx context.Context, o *loginOptions) error {
	token, err := o.token.read(ctx, a)
	if err != nil {
		return err
	}
	options := a.options()
	options.Transport, options.Proxy = o.route.transport.value, o.route.proxy
	if options.ProxyCA, err = o.route.proxyCA(ctx, a); err != nil {
		return err
	}
	var c *client.Client
	switch {
	case o.sso:
		o.signIn.Token = token
		c, err = a.signIn(ctx, o.signIn, options)
	case o.signIn.Device || o.signIn.Group != "" || o.signIn.Port != 0:
		err = fleet.Invalid("--device, --group and --port are for single sign-on").WithHint("add --sso")
	case token == "":
		err = fleet.Invalid("no token was given").
			WithHint("an admin makes one with `edgectl access invite`; give it with --token, --token-file or %s", tokenVariable)
	default:
		c, err = client.Login(ctx, token, options)
	}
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
		a.noteEnd(who.Name, who.Until)
		a.noteAccessKey()
	})
}

func (a *App) signIn(ctx context.Context, how client.SignInOptions, options client.Options) (*client.Client, error) {
	if how.Device && how.Port != 0 {
		return nil, fleet.Invalid("--port is for a browser on this machine, and --device is not").WithHint("leave one out")
	}
	how.Prompt = a.promptSignIn
	c, done, err := client.SignIn(ctx, how, options)
	if err == nil && len(done.Groups) > 1 {
		a.Screen.Notef("You have the grant of the group %s. --group chooses among %s.", done.Group, phrase.Names(done.Groups, 20))
	}
	return c, err
}

func (a *App) promptSignIn(link, code string) {
	if code != "" {
		a.Screen.Notef("To sign in, open this link on any machine, and give the code %s:\n  %s", code, link)
		return
	}
	a.Screen.Notef("To sign in, open this link in a browser on this machine. If it has none, use --device.\n  %s", link)
	if opener := browser(link); opener != nil && a.Screen.Err.Terminal() {
		go opener.Run() //nolint:errcheck // the link is on the screen
	}
}
