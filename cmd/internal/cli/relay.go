package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/relay"
)

func (a *App) relayCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "relay", Short: "Run the relay, which bots and operators dial"}
	cmd.AddCommand(a.relayInstallCommands(new(string))...)
	return parent(cmd,
		a.relayServeCommand(),
		a.relayStatusCommand(),
		a.relayProfileCommand(),
		a.relayBackupCommand(),
		a.relayRestoreCommand(),
		a.relayRepairCommand(),
		a.relayResumeCommand(),
		a.relayAdminCommand(),
	)
}

func dataFlag(cmd *cobra.Command, data *string) {
	cmd.Flags().StringVar(data, "data", relay.DefaultData(), "the relay's folder, `DIR`")
	_ = cmd.MarkFlagDirname("data")
}

// natsFlags adds the flags that name a cluster.
func natsFlags(cmd *cobra.Command, nats *relay.NATS) {
	flags := cmd.Flags()
	flags.StringVar(&nats.URL, "nats", "", "keep the fleet on the NATS cluster at this `URL`, or several with commas ($"+natsVariable+" keeps a password out of sight)")
	for name, file := range map[string]struct {
		path  *string
		usage string
	}{
		"nats-creds": {&nats.Credentials, "sign in to NATS with this .creds `FILE`"},
		"nats-ca":    {&nats.CA, "trust NATS servers that the authority in this `FILE` vouches for"},
		"nats-cert":  {&nats.Cert, "show NATS the certificate in this `FILE`"},
		"nats-key":   {&nats.Key, "the key `FILE` of --nats-cert"},
	} {
		flags.StringVar(file.path, name, "", file.usage)
		_ = cmd.MarkFlagFilename(name)
	}
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		nats.URL = cmp.Or(nats.URL, os.Getenv(natsVariable))
		if nats.URL != "" {
			_, err := nats.Servers()
			return err
		} else if *nats != (relay.NATS{}) || cmd.Flags().Changed("peer-address") || cmd.Flags().Changed("nats") {
			return fleet.Invalid("the flags for a cluster need its URL").WithHint("give --nats nats://HOST:4222")
		}
		return nil
	}
}

const (
	natsVariable       = "EDGECTL_NATS"
	oidcSecretVariable = "EDGECTL_OIDC_SECRET"
)

func (a *App) relayServeCommand() *cobra.Command {
	var config relay.Config
	var noAdmin bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the relay in the foreground",
		Long: `Run the relay until Ctrl-C or SIGTERM. It needs no other service and no certificate.
Its first start makes the fleet's authority, and an admin context for you on this machine.
With --nats, several relays serve one fleet, which a NATS cluster holds.`,
		Example: `  edgectl relay serve
  edgectl relay serve --data /var/lib/edgectl --advertise relay.example.com:7443
  edgectl relay serve --tunnel-listen 127.0.0.1:8080 --advertise-tunnel https://fleet.example.com
  edgectl relay serve --oidc-issuer https://acme.okta.com --oidc-client 0oa1b2c3d4
  edgectl relay serve --nats nats://n1:4222,nats://n2:4222,nats://n3:4222 --lake s3://acme-lake/fleet`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.serveRelay(cmd.Context(), config, noAdmin) },
	}
	dataFlag(cmd, &config.Data)
	flags := cmd.Flags()
	flags.StringVar(&config.Listen, "listen", relay.DefaultListen, "listen at this `ADDR`, on UDP and TCP")
	flags.StringVar(&config.TunnelListen, "tunnel-listen", "", "also serve the tunnel on plain HTTP at this `ADDR`, for a reverse proxy")
	flags.StringArrayVar(&config.Advertise, "advertise", nil, "bots reach the relay at this `HOST:PORT` (repeatable)")
	flags.StringArrayVar(&config.AdvertiseTunnel, "advertise-tunnel", nil, "bots reach the tunnel at this `URL` (repeatable)")
	flags.StringVar(&config.TLSCert, "tls-cert", "", "show the certificate in this `FILE` to curl and proxies")
	flags.StringVar(&config.TLSKey, "tls-key", "", "the key `FILE` of --tls-cert")
	flags.Var(value(&config.History, positiveDuration), "history", "keep finished runs for this `DURATION` (default 30d)")
	flags.Var(value(&config.RecordingsRetain, positiveDuration), "recordings-retain", "keep the recordings of consoles for this `DURATION` (default 30d)")
	flags.Var(value(&config.RecordingsQuota, quotaSize), "recordings-quota", "let all recordings take up this `SIZE` (default 8GiB)")
	flags.Var(value(&config.ContentQuota, quotaSize), "content-quota", "let the files of deployments, releases and plugins take up this `SIZE` (default 64GiB)")
	flags.StringVar(&config.Lake, "lake", "", "keep the lake at this `PLACE`, a folder or s3://BUCKET/PREFIX (default: lake, in --data)")
	flags.StringVar(&config.OIDC.Issuer, "oidc-issuer", "", "let people sign in at the OpenID Connect provider of this `URL`")
	flags.StringVar(&config.OIDC.Client, "oidc-client", "", "the relay's client `ID` at that provider ($"+oidcSecretVariable+" holds its secret, if it has one)")
	flags.StringVar(&config.OIDC.GroupsClaim, "oidc-groups-claim", "", "the `CLAIM` of an ID token that lists a person's groups (default groups)")
	natsFlags(cmd, &config.NATS)
	flags.StringVar(&config.PeerAddress, "peer-address", "", "with --nats, other relays reach this one at `HOST:PORT` (default: this machine's addresses)")
	flags.BoolVar(&noAdmin, noAdminFlag, false, "make no admin context, as a service has no person behind it")
	_ = flags.MarkHidden(noAdminFlag)
	_ = cmd.MarkFlagFilename("tls-cert")
	_ = cmd.MarkFlagFilename("tls-key")
	return cmd
}

// quotaSize refuses a size that a few consoles would fill, which is most often a number that lacks its unit.
func quotaSize(text string) (int64, error) {
	size, err := humanize.ParseBytes(text)
	if err != nil || size < humanize.MByte || size > humanize.PiByte {
		return 0, fleet.Invalid("%q is not a size from 1MB to 1PiB", fleet.Clip(text, 80)).WithHint("write it like 500MB or 20GiB")
	}
	return int64(size), nil
}

// serving is what a relay says once it listens.
type serving struct {
	Listen       string   `json:"listen"`
	TunnelListen string   `json:"tunnel_listen,omitempty"`
	Addresses    []string `json:"addresses"`
	Data         string   `json:"data"`
	CAFile       string   `json:"ca_file"`
	NewContext   string   `json:"new_context,omitempty"`
}

func (a *App) serveRelay(ctx context.Context, config relay.Config, noAdmin bool) (err error) {
	if (config.TLSCert == "") != (config.TLSKey == "") {
		return fleet.Invalid("--tls-cert and --tls-key go together").WithHint("give both, or neither")
	}
	if !noAdmin {
		if config.Operator, err = contexts.Open(a.Config); err != nil {
			return err
		}
	}
	config.Version, config.Log = a.Version, slog.New(slog.NewTextHandler(a.Screen.Err, nil))
	config.Connectors, config.OIDC.Secret = a.Connectors, os.Getenv(oidcSecretVariable)
	r, err := relay.Open(ctx, config)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fleet.Conflict("%v", err).WithHint("stop what is using it, or choose another port with --listen or --tunnel-listen")
	} else if err != nil {
		return err
	}
	s := serving{r.Addr(), r.TunnelAddr(), slices.Concat(r.Addresses().Direct, r.Addresses().Tunnel), config.Data, r.CAFile(), r.NewContext()}
	if a.json() {
		_ = a.Screen.Out.JSONLine(s) // a relay serves even if nobody reads this
	} else {
		a.Screen.Err.Fields(
			screen.Field{Name: "Listening on", Value: s.Listen},
			screen.Field{Name: "Tunnel on", Value: s.TunnelListen},
			screen.Field{Name: "Bots dial", Value: strings.Join(s.Addresses, ", ")},
			screen.Field{Name: "Data", Value: s.Data},
			screen.Field{Name: "CA for curl", Value: s.CAFile},
		)
		if s.NewContext != "" {
			a.Screen.Notef("You are this fleet's admin, in the context %s. To add a machine: edgectl enroll NAME", s.NewContext)
		}
	}
	// A small fleet's heap is a few megabytes, which Go would collect many times a second under
	// load. Memory that is never touched raises the collector's goal, and is itself not resident.
	defer runtime.KeepAlive(make([]byte, 32<<20))
	return r.Serve(ctx)
}

func (a *App) relayAdminCommand() *cobra.Command {
	var data string
	cmd := &cobra.Command{
		Use:     "admin [NAME]",
		Short:   "Make a new admin invite, for one who lost theirs",
		Long:    "Make a new admin invite. It takes access to the relay's folder, and works whether or not the relay is running.",
		Example: "  sudo edgectl relay admin --data /var/lib/edgectl",
		Args:    takes(0, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			token, err := relay.AdminInvite(data, strings.Join(args, ""))
			if err != nil {
				return err
			}
			return show(a, map[string]string{"token": token}, func() { a.printToken(token, "It is good once. To use it, run:", "edgectl login") })
		},
	}
	dataFlag(cmd, &data)
	return cmd
}

func (a *App) relayStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "List the fleet's relays, and say which one leads",
		Long:    "List the fleet's relays, and say which one leads. Addresses that your context lacks are added to it.",
		Example: "  edgectl relay status",
		Args:    takes(0, 0),
		RunE: a.remote(func(ctx context.Context, c *client.Client, _ []string) error {
			relays, err := c.Relays(ctx)
			if err != nil {
				return err
			}
			return listing[fleet.Relay]{
				columns: []screen.Column{
					{Title: "NAME"}, {Title: "STATUS", Status: true}, {Title: "ROLE"}, {Title: "LINKS"}, {Title: "VERSION"}, {Title: "STARTED"}, {Title: "ADDRESSES", Flexible: true},
				},
				row: func(r *fleet.Relay) []string {
					status, role := fleet.BotOffline, "front"
					if r.Alive {
						status = fleet.BotOnline
					}
					if r.Lead {
						role = "lead"
					}
					return []string{r.Name, string(status), role, strconv.Itoa(r.Links), r.Version, phrase.Relative(r.Started), strings.Join(slices.Concat(r.Addresses, r.Tunnels), ", ")}
				},
			}.show(a, relays)
		}),
	}
}
