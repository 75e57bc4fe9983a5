package cli

import (
	"context"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) requestCommand() *cobra.Command {
	var o client.AskOptions
	var file string
	cmd := &cobra.Command{
		Use: "request STREAM [-f FILE]", Short: "Publish one record, and print a worker's reply to it",
		Example: `  echo '{"sku":"A-17"}' | edgectl streams request prices`,
		Args:    takes(1, 1), ValidArgsFunction: first(a.completeStreamNames),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			return a.request(ctx, c, args[0], file, o)
		}),
	}
	cmd.Flags().StringVarP(&file, "file", "f", "-", "read the record, as JSON, from this `FILE`; - is standard input")
	cmd.Flags().StringVar(&o.Group, "group", "", "take the reply of the group with this `NAME` (default: the first to answer)")
	cmd.Flags().Var(value(&o.Timeout, positiveDuration), "timeout", "wait this `DURATION` for the reply (default 30s)")
	_ = cmd.MarkFlagFilename("file")
	return cmd
}

func (a *App) request(ctx context.Context, c *client.Client, stream, file string, o client.AskOptions) error {
	if _, keyboard := a.Screen.In(); keyboard && file == "-" {
		a.Screen.Notef("Type the record as JSON. Ctrl-D ends.")
	}
	record, err := a.readText(ctx, "file", file)
	if err != nil {
		return err
	}
	stop := a.Screen.Progress(func() string { return "Waiting for a worker's reply" })
	reply, err := c.Ask(ctx, stream, []byte(record), o)
	stop()
	if err != nil {
		return err
	}
	err = show(a, reply, func() {
		out := a.Screen.Out.Remote()
		defer out.Close()
		_, _ = io.WriteString(out, reply.Output)
	})
	if reply.Error != "" {
		return fleet.Problemf(http.StatusBadGateway, "the group %s gave up on the request: %s", reply.Group, reply.Error)
	}
	return err
}
