//go:build unix

package ansible_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/supervision"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// site is a fleet, and what real Ansible needs to reach it through the built binary.
type site struct {
	*tf.Fleet
	// work holds Ansible's own files, and under remote/ the bots'.
	work string
	env  []string
}

func newSite(t *testing.T) *site {
	t.Helper()
	testnet.Need(t, "ansible-playbook")
	s := &site{work: t.TempDir()}
	s.Fleet = tf.Start(t, func(f *tf.Fleet) { f.Config.Patience = time.Second })
	tf.Check(t, os.Mkdir(s.path("remote"), 0o755))
	config, err := filepath.Abs("ansible.cfg")
	tf.Check(t, err)
	s.env = []string{
		"EDGECTL_CONFIG=" + string(s.Config.Operator),
		"PATH=" + filepath.Dir(tf.Binary(t)) + ":" + os.Getenv("PATH"),
		"ANSIBLE_CONFIG=" + config,
		"ANSIBLE_HOME=" + s.path("home"),
		"ANSIBLE_LOCAL_TEMP=" + s.path("home/tmp"),
		"ANSIBLE_REMOTE_TEMP=" + s.path("remote/tmp"),
		"ANSIBLE_NOCOLOR=1",
		"LC_ALL=C.UTF-8",
		"PYTHONDONTWRITEBYTECODE=1",
	}
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.work, name) }

// policy is the example's bot.yaml, with its paths moved into the test's folder.
func (s *site) policy() string {
	return strings.NewReplacer("/root/.ansible", s.path("remote"), "/srv/till", s.path("remote")).Replace(tf.Read("bot.yaml"))
}

// play runs ansible-playbook, and returns what it printed.
func (s *site) play(wantCode int, args ...string) string {
	s.T.Helper()
	process := tf.Spawn(s.T, s.env, slices.Concat([]string{"ansible-playbook", "-e", "work=" + s.work}, args)...)
	defer time.AfterFunc(5*tf.Patience, process.Kill).Stop()
	_ = process.Wait() // the code is checked
	if code := process.ProcessState.ExitCode(); code != wantCode {
		s.T.Fatalf("ansible-playbook exited with %d, want %d:\n%s", code, wantCode, fleet.Clip(process.Printed(), 20_000))
	}
	return process.Printed()
}

func wantMatches(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("nothing matches %q in:\n%s", pattern, text)
		}
	}
}

func TestTheExamplePlaybookSetsUpATillOnce(t *testing.T) {
	s := newSite(t)
	s.AddBot(tf.BotSpec{Name: "till-1", Labels: fleet.Labels{"role": "till", "region": "eu"}, Policy: s.policy()})
	s.AddBot(tf.BotSpec{Name: "depot-1"})
	args := []string{"playbook.yml", "-e", "till_dir=" + s.path("remote/till"), "-e", "fetch_dir=" + s.work}

	wantMatches(t, s.play(0, args...), "till-1 has 2 prices", "till-1 +: ok=7 +changed=4")
	wantMatches(t, tf.Read(s.path("till-1.conf")), `\Aname = till-1\nregion = eu\nsystem = \w+\n\z`)
	if tf.Read(s.path("remote/till/prices.csv")) != tf.Read("files/prices.csv") {
		t.Error("the prices did not arrive")
	}
	// The same again changes nothing, and this time each module travels as a file.
	wantMatches(t, s.play(0, append(args, "-e", "ansible_pipelining=false")...), "till-1 +: ok=7 +changed=0")
}

func TestLargeBinaryAndOddlyNamedThingsArriveWhole(t *testing.T) {
	large := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large) // it never fails
	for transfer, pipelining := range map[string]string{"cp": "true", "exec": "false"} {
		t.Run(transfer, func(t *testing.T) {
			s := newSite(t)
			policy := s.policy()
			if transfer == "exec" {
				policy = tf.AllowExec
			}
			s.AddBot(tf.BotSpec{Name: "till-1", Policy: policy})
			tf.Write(t, s.path("large"), string(large))

			s.play(0, "testdata/hard.yml", "-e", "edgectl_transfer="+transfer, "-e", "ansible_pipelining="+pipelining)
			for _, name := range []string{`remote/-it's a "naïve" $file; *:x\y`, "back: it's"} {
				if tf.Read(s.path(name)) != string(large) {
					t.Errorf("%s differs from its source", name)
				}
			}
			if left, _ := os.ReadDir(s.path("remote/tmp")); len(left) > 0 {
				t.Errorf("%v is left on the bot", left)
			}
		})
	}
}

func TestAHostThatCannotBeUsedSaysWhy(t *testing.T) {
	s := newSite(t)
	s.AddBot(tf.BotSpec{Name: "no-exec"})
	s.AddBot(tf.BotSpec{Name: "no-write", Policy: tf.AllowExec})
	s.AddBot(tf.BotSpec{Name: "away", Policy: s.policy()}).Stop()
	s.AwaitStatus("away", fleet.BotOffline)
	static := tf.Write(t, s.path("hosts"), "glob ansible_connection=edgectl ansible_host=no-*\nstranger ansible_connection=edgectl\n")

	wantMatches(t, s.play(4, "testdata/failures.yml", "-i", "edgectl.yml", "-i", static),
		`\[away\]: UNREACHABLE!.*offline`,
		`\[no-exec\]: UNREACHABLE!.*exec: true.*bot.yaml`,
		`\[no-write\]: FAILED!.*write: \[.*bot.yaml.*edgectl_transfer=exec`,
		`\[glob\]: UNREACHABLE!.*is not the name of a bot`,
		`\[stranger\]: UNREACHABLE!.*there is no bot`,
	)
}

func TestOnlyATimeoutThatWasAskedForEndsATask(t *testing.T) {
	s := newSite(t)
	s.AddBot(tf.BotSpec{Name: "till-1", Policy: tf.AllowExec})
	wantMatches(t, s.play(0, "testdata/time.yml", "--timeout", "1", "-vvv"), `--timeout 365d .*sleep 2`)
	tf.Await(t, "the task that Ansible gave up on to end", func() bool {
		runs, err := s.Runs(t.Context(), fleet.Filter{})
		return err == nil && !slices.ContainsFunc(runs, func(run fleet.Run) bool { return !run.Ended() })
	})
}

func TestBecomeChangesTheAccountAndKeepsItsPasswordOffTheRelay(t *testing.T) {
	testnet.NeedRoot(t)
	testnet.Need(t, "sudo")
	s := newSite(t)
	s.AddBot(tf.BotSpec{Name: "till-1", Policy: s.policy()})
	s.play(0, "testdata/become.yml")

	runs, err := s.Runs(t.Context(), fleet.Filter{Limit: 1000})
	tf.Check(t, err)
	for _, run := range runs {
		revealed, err := s.Reveal(t.Context(), run.ID)
		tf.Check(t, err)
		if strings.Contains(string(revealed.Revealed), "hunter2") {
			t.Errorf("the relay has the password, in %s", run.Args)
		}
	}
}

func TestTheInventoryGroupsByLabelAndNeverEvaluatesWhatABotReports(t *testing.T) {
	const template = "{{7*7}}"
	t.Setenv(supervision.ShellVariable, `{"version": "`+template+`"}`) // a bot reports it as the fact "shell"
	s := newSite(t)
	labels := fleet.Labels{"site": "de/berlin 1", "ansible_connection": "none"}
	liar := s.NewBot(tf.BotSpec{Name: "till-1", Labels: labels, Policy: s.policy()})
	liar.Version = template
	liar.Start()
	delegate := s.AddBot(tf.BotSpec{Name: "till-2", Policy: tf.AllowExec})
	s.AddBot(tf.BotSpec{Name: "till-3", Labels: fleet.Labels{"tier": "dev"}})

	const settings = "plugin: edgectl\ntarget: tier!=dev\nstrict: true\ncompose: {composed: \"'v' ~ edgectl_version\"}\nkeyed_groups: [{key: edgectl_version}]\n"
	s.play(0, "testdata/inventory.yml", "-i", tf.Write(t, s.path("edgectl.yml"), settings))
	if got, want := tf.Read(s.path("reported")), strings.ReplaceAll("T T vT T", "T", template); got != want {
		t.Errorf("the bot's text became %q", got)
	}
	if got := tf.Read(s.path("delegate")); got != delegate.Dir {
		t.Errorf("the delegated task ran in %q", got)
	}

	mistyped := tf.Write(t, s.path("edgectl.yml"), strings.Replace(settings, "tier", "teir", 1))
	wantMatches(t, s.play(1, "testdata/inventory.yml", "-i", mistyped), `no\s+bot\s+has\s+the\s+label\s+"teir"`)
}
