package cli

import (
	"runtime"

	"github.com/spf13/cobra"
)

func (a *App) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print this program's version",
		Example: "  edgectl version -o json",
		Args:    takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			return show(a, struct {
				Version string `json:"version"`
				OS      string `json:"os"`
				Arch    string `json:"arch"`
				Go      string `json:"go"`
			}{a.Version, runtime.GOOS, runtime.GOARCH, runtime.Version()}, func() { a.Screen.Out.Linef("edgectl %s", a.Version) })
		},
	}
}
