package cli

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/fleet"
)

// choice is a flag that takes one of a few words.
type choice struct {
	value string
	among []string
}

func (c *choice) Type() string   { return "word" }
func (c *choice) String() string { return c.value }

func (c *choice) Set(text string) error {
	c.value = strings.ToLower(text)
	if !slices.Contains(c.among, c.value) {
		return fleet.Invalid("%q is not one of %s", fleet.Clip(text, 80), strings.Join(c.among, ", "))
	}
	return nil
}

func (c *choice) complete(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return c.among, cobra.ShellCompDirectiveNoFileComp
}

// parsed is a flag that parse reads into a variable. Unset, it leaves the variable alone.
type parsed[T any] struct {
	into  *T
	parse func(string) (T, error)
	text  string
}

func value[T any](into *T, parse func(string) (T, error)) *parsed[T] {
	return &parsed[T]{into: into, parse: parse}
}

func (p *parsed[T]) Type() string   { return "value" }
func (p *parsed[T]) String() string { return p.text }

func (p *parsed[T]) Set(text string) (err error) {
	p.text = text
	*p.into, err = p.parse(text)
	return err
}

// positiveDuration refuses zero, which would silently mean the default.
func positiveDuration(text string) (time.Duration, error) {
	d, err := fleet.ParseDuration(text)
	if err == nil && d == 0 {
		err = fleet.Invalid("it must be more than zero")
	}
	return d, err
}

// durationText checks a duration that the relay takes as text.
func durationText(text string) (string, error) {
	_, err := positiveDuration(text)
	return text, err
}

func between(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return 0, fleet.Invalid("%q is not a number from %d to %d", fleet.Clip(text, 80), least, most)
		}
		return n, nil
	}
}

func localTime(text string) (time.Time, error) { return fleet.ParseTime(text, time.Local) }

// timeFlags adds the flags that narrow by time.
func timeFlags(cmd *cobra.Command, since, until *time.Time) {
	cmd.Flags().Var(value(since, localTime), "since", "only from this `TIME`, or this long ago: 2026-03-01, 2h")
	cmd.Flags().Var(value(until, localTime), "until", "only before this `TIME`, or this long ago")
}

// filterFlags adds the flags that narrow a list by bots and time.
func (a *App) filterFlags(cmd *cobra.Command, f *fleet.Filter) {
	f.Limit = fleet.DefaultListed
	flags := cmd.Flags()
	flags.StringVar(&f.Bots, "bots", "", "only what concerns the bots of this `TARGET`")
	timeFlags(cmd, &f.Since, &f.Until)
	flags.Var(value(&f.Limit, between(1, fleet.MaxListed)), "limit", "only the newest `N` (default "+strconv.Itoa(f.Limit)+")")
	completeFlag(cmd, "bots", a.completeTarget)
}

// noteLimit says so if a list of n entries may have left older ones out.
func (a *App) noteLimit(f fleet.Filter, n int) {
	if n >= f.Limit {
		a.Screen.Notef("These are the newest %d. --limit shows more.", n)
	}
}

// parseLabels reads words of the form k=v, and k- if removal is allowed. Commas separate them too.
func parseLabels(words []string, removal bool) (set fleet.Labels, remove []string, err error) {
	set = fleet.Labels{}
	for _, word := range words {
		for term := range strings.SplitSeq(word, ",") {
			key, text, pair := strings.Cut(strings.TrimSpace(term), "=")
			if key, minus := strings.CutSuffix(key, "-"); removal && minus && !pair {
				remove = append(remove, key)
				continue
			}
			if !pair {
				return nil, nil, fleet.Invalid("%q is not a label", fleet.Clip(term, 80)).WithHint("write it like region=eu")
			}
			if former, twice := set[key]; twice && former != text {
				return nil, nil, fleet.Invalid("the label %s is given two values", fleet.Clip(key, 80))
			}
			set[key] = text
		}
	}
	for _, key := range remove {
		if _, both := set[key]; both {
			return nil, nil, fleet.Invalid("the label %s is both set and removed", fleet.Clip(key, 80))
		}
	}
	return set, remove, set.Check()
}
