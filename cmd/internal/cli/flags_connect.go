package cli

import (
	"context"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/edgectl/edgectl/fleet"
)

// tokenVariable is where a token can be kept out of the list of processes.
const tokenVariable = "EDGECTL_TOKEN"

// tokenFlags are the three ways to give a token.
type tokenFlags struct{ token, file string }

func (t *tokenFlags) add(cmd *cobra.Command, what string) {
	cmd.Flags().StringVar(&t.token, "token", "", "the `TOKEN` from "+what+" (or set "+tokenVariable+")")
	cmd.Flags().StringVar(&t.file, "token-file", "", "read the token from this `FILE`; - is standard input")
	_ = cmd.MarkFlagFilename("token-file")
}

// read returns "" if no token was given.
func (t *tokenFlags) read(ctx context.Context, a *App) (string, error) {
	switch {
	case t.token != "" && t.file != "":
		return "", fleet.Invalid("--token and --token-file were both given").WithHint("leave one out")
	case t.file != "":
		return a.readText(ctx, "token-file", t.file)
	case t.token != "":
		return t.token, nil
	}
	return os.Getenv(tokenVariable), nil
}

// routeFlags say how connections leave this machine.
type routeFlags struct {
	transport          choice
	proxy, proxyCAFile string
}

func (r *routeFlags) add(cmd *cobra.Command) {
	r.transport.among = append([]string{"auto"}, fleet.Transports()...)
	cmd.Flags().Var(&r.transport, "transport", "use only this `KIND`: "+strings.Join(fleet.Transports(), ", ")+"; auto picks the best that works")
	cmd.Flags().StringVar(&r.proxy, "proxy", "", "connect through the proxy at this `URL`; none takes back a saved one")
	cmd.Flags().StringVar(&r.proxyCAFile, "proxy-ca", "", "trust the certificates in this PEM `FILE` for the proxy")
	completeFlag(cmd, "transport", r.transport.complete)
	_ = cmd.MarkFlagFilename("proxy-ca")
}

func (r *routeFlags) proxyCA(ctx context.Context, a *App) (string, error) {
	if r.proxyCAFile == "" {
		return "", nil
	}
	return a.readText(ctx, "proxy-ca", r.proxyCAFile)
}

// maxFlagFile is the size of a file that a flag names.
const maxFlagFile = 1 << 20

// readText reads the text file that a flag names, or standard input for "-".
func (a *App) readText(ctx context.Context, flag, path string) (string, error) {
	var data []byte
	var err error
	if path == "-" {
		data, err = a.Screen.ReadAll(ctx, maxFlagFile+1)
	} else {
		data, err = readStart(path, maxFlagFile+1)
	}
	if ctx.Err() != nil {
		return "", ctx.Err()
	} else if err != nil {
		return "", fleet.Invalid("--%s: %v", flag, err)
	} else if len(data) > maxFlagFile {
		return "", fleet.Invalid("--%s: %s is larger than the limit of %d bytes", flag, path, maxFlagFile)
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err == nil && strings.TrimSpace(text) == "" {
		err = fleet.Invalid("--%s: %s is empty", flag, path)
	}
	return text, err
}

func readStart(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit))
}
