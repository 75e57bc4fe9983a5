package cli

import (
	"io"
	"strings"

	"github.com/spf13/cobra"
)

func (a *App) completionCommand() *cobra.Command {
	shell := choice{among: []string{"bash", "zsh", "fish", "powershell"}}
	return &cobra.Command{
		Use:   "completion SHELL",
		Short: "Print the completion script for bash, zsh, fish or powershell",
		Long:  "Print a script that completes commands, and the fleet's live names, labels, actions, versions and runs.",
		Example: `  source <(edgectl completion bash)      # in ~/.bashrc
  source <(edgectl completion zsh)       # in ~/.zshrc, after compinit
  edgectl completion fish | source       # in ~/.config/fish/config.fish`,
		Args:      takes(1, 1),
		ValidArgs: shell.among,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := shell.Set(args[0]); err != nil {
				return err
			}
			switch root, out := cmd.Root(), a.Screen.Out; shell.value {
			case "bash":
				return writeBashCompletion(root, out)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			default:
				return root.GenPowerShellCompletionWithDesc(out)
			}
		},
	}
}

// writeBashCompletion mends cobra's script, which escapes commas and then cannot match a target that has one.
func writeBashCompletion(root *cobra.Command, out io.Writer) error {
	var script strings.Builder
	if err := root.GenBashCompletionV2(&script, true); err != nil {
		return err
	}
	const trim = `__edgectl_handle_special_char "$cur" :`
	_, err := strings.NewReplacer(
		`[[ $comp == "$cur"* ]]`, `[[ ${comp//\\,/,} == "$cur"* ]]`,
		trim, `COMPREPLY=("${COMPREPLY[@]//\\,/,}")`+"\n    "+trim,
	).WriteString(out, script.String())
	return err
}
