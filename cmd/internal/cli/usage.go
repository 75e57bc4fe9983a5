package cli

import (
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/edgectl/edgectl/fleet"
)

func misuse(cmd *cobra.Command, format string, args ...any) *fleet.Problem {
	return fleet.Invalid(format, args...).WithHint("see `%s --help`", cmd.CommandPath())
}

// exampleOf makes the example of a subcommand from its usage, with a value for its placeholder.
func exampleOf(parent, use, placeholder, value string) string {
	return "  edgectl " + parent + " " + strings.Replace(use, placeholder, value, 1)
}

// many is the most arguments of a command that takes a list.
const many = math.MaxInt

// takes checks the number of a command's arguments. It quotes none of them, since
// a stray one may be a token.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if most == many {
			args, _ = splitAtDash(cmd, args)
		}
		var fault string
		switch {
		case len(args) < least:
			fault = "too few arguments"
		case len(args) > most && fleet.Nearest(args[0], commandNames(cmd)) != "":
			return unknownCommand(cmd, args)
		case len(args) > most:
			fault = "too many arguments"
		case slices.Contains(args, ""):
			fault = "an argument is empty"
		default:
			return nil
		}
		return fleet.Invalid("%s", fault).WithHint("usage: %s %s", cmd.Parent().CommandPath(), cmd.Use)
	}
}

// splitAtDash returns the arguments before "--", and those after it.
func splitAtDash(cmd *cobra.Command, args []string) (before, after []string) {
	if at := cmd.ArgsLenAtDash(); at >= 0 {
		return args[:at], args[at:]
	}
	return args, nil
}

func unknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	problem := misuse(cmd, "%s has no command %q", cmd.CommandPath(), fleet.Clip(args[0], 24))
	for _, child := range cmd.Commands() {
		if slices.Contains(child.SuggestFor, args[0]) {
			return problem.WithHint("did you mean %s?", child.Name())
		}
	}
	return problem.Suggest(args[0], commandNames(cmd))
}

func commandNames(cmd *cobra.Command) (names []string) {
	for _, child := range cmd.Commands() {
		names = append(names, child.Name())
	}
	return names
}

func flagError(cmd *cobra.Command, err error) error {
	// The flags of a command that does not exist are not the fault.
	if words := cmd.Flags().Args(); !cmd.HasParent() && len(words) > 0 {
		return unknownCommand(cmd, words)
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		if p, ok := errors.AsType[*fleet.Problem](err); ok {
			return fleet.Invalid("--%s: %s", invalid.GetFlag().Name, p.Detail).WithHint("%s", p.Hint)
		}
	}
	p := misuse(cmd, "%v", err)
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if strings.Contains(cmd.Use, "ARGV") {
			p.Hint += "; a command for the bot goes after --"
		}
		if name := unknown.GetSpecifiedName(); len(name) > 2 {
			var names []string
			cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
			if near := fleet.Nearest(name, names); near != "" {
				p.Hint = "did you mean --" + near + "?"
			}
		}
	}
	return p
}

// refuseEmptyFlags keeps an unset shell variable from meaning the default: an
// empty --bots would grant every bot, and an empty --context pick another fleet.
func refuseEmptyFlags(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		if len(values) == 0 || slices.ContainsFunc(values, func(v string) bool { return strings.TrimSpace(v) == "" }) {
			err = fleet.Invalid("--%s is empty", f.Name).WithHint("give it a value, or leave it out")
		}
	})
	return err
}
