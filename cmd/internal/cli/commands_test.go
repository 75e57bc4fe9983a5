package cli

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mattn/go-shellwords"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/edgectl/edgectl/cmd/internal/screen"
)

func newRoot() *cobra.Command {
	return (&App{Screen: screen.New(nil, io.Discard, io.Discard)}).root()
}

// invocation matches a command line of edgectl, less the remark that two spaces set off.
var invocation = regexp.MustCompile(`(?m)(?:^|[ (])edgectl ((?:\S+ )*\S+)`)

// parse checks the flags and arguments of each command line in text, and returns the commands. It runs none.
func parse(t *testing.T, where, text string) (paths []string) {
	for _, match := range invocation.FindAllStringSubmatch(strings.ReplaceAll(text, "\\\n", ""), -1) {
		line, _, _ := strings.Cut(match[1], " #")
		if before, _, closed := strings.Cut(line, ")"); closed && !strings.Contains(before, "(") {
			line = before // it was within $( )
		}
		words, err := shellwords.Parse(line) // it stops at a pipe or a redirection
		cmd := newRoot()
		if err == nil {
			cmd, words, err = cmd.Find(words)
		}
		if err == nil {
			err = cmd.ParseFlags(words)
		}
		if err == nil {
			err = cmd.ValidateArgs(cmd.Flags().Args())
		}
		if err != nil {
			t.Errorf("%s: edgectl %s: %v", where, line, err)
		}
		paths = append(paths, cmd.CommandPath())
	}
	return paths
}

func TestEveryCommandHasHelpAndAnExampleThatParses(t *testing.T) {
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		path := cmd.CommandPath()
		if cmd.Hidden {
			return
		} else if cmd.Short == "" {
			t.Errorf("%s has no help", path)
		}
		// The help of a command that has others lists those, with their own examples a step away.
		if shown := parse(t, path, cmd.Example); !cmd.HasSubCommands() && !slices.Contains(shown, path) {
			t.Errorf("%s has no example of itself", path)
		}
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if f.Usage == "" && !f.Hidden {
				t.Errorf("%s --%s has no help", path, f.Name)
			}
		})
		for _, child := range cmd.Commands() {
			walk(child)
		}
	}
	walk(newRoot())
}

func TestEveryCommandLineInTheDocsParses(t *testing.T) {
	script, found := regexp.MustCompile("(?s)```sh\n(.*?)```"), 0
	for _, pattern := range []string{"README.md", "docs/*.md", "examples/*/README.md"} {
		pages, _ := filepath.Glob("../../../" + pattern)
		for _, page := range pages {
			text, err := os.ReadFile(page)
			if err != nil {
				t.Fatal(err)
			}
			for _, block := range script.FindAllSubmatch(text, -1) {
				found += len(parse(t, page, string(block[1])))
			}
		}
	}
	if found == 0 {
		t.Error("no command line was found")
	}
}

func TestTheFlagsThatScriptsRelyOnStay(t *testing.T) {
	const bot = " --token T --token-file F --dir D --name N --transport poll --proxy U --proxy-ca F --allow-exec --allow-read P" +
		" --allow-write P --allow-console A --allow-forward H:1"
	const filter = " --bots B --since 7d --until 1h"
	parse(t, "a script", `
edgectl demo --bots 3 --no-tui
edgectl relay serve --data D --listen :1 --tunnel-listen :2 --advertise h:1 --advertise-tunnel U --tls-cert F --tls-key F --lake L --nats U
edgectl relay backup F
edgectl relay restore F --data D
edgectl relay admin --data D
edgectl enroll N --label k=v --uses 2 --ttl 1d --replace
edgectl bot install --user --on-first-boot --policy F`+bot+`
edgectl bot shell`+bot+`
edgectl bot run`+bot+`
edgectl bot uninstall --dir D
edgectl bot call T A k=v --dir D
edgectl send T A k=v --timeout 1d --queue 1d --detach --id K --any --batch 1% --max-failures 1 --yes --context C -o json -- argv
edgectl runs`+filter+`
edgectl audit`+filter+`
edgectl search S TEXT --where E --limit 1`+filter+`
edgectl tail T P -n 1 --grep RE --no-follow
edgectl release publish F G --version 1 --min-version 1 --key F
edgectl upgrade T --to 1 --waves 1,10% --max-failures 1 --probation 1s --detach --yes --canary T --soak 1d --check A
edgectl apply -f F --dry-run --yes
edgectl streams read S --follow --dead`+filter+`
edgectl streams work S --group G --concurrency 2 --max-attempts 2 -- argv
edgectl knowledge put N -f F --bots T
edgectl access invite N --role viewer --bots T --actions A,B
edgectl access key N --role device --bots T --streams S,T
edgectl login --token T --token-file F`)
}
