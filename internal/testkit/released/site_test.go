//go:build unix

package released

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// site is a fleet of real processes under one folder. Each may be of either version.
type site struct {
	t       *testing.T
	root    string
	address string
	// cli is the executable that the operator uses, and operator is that person's settings folder.
	cli, operator string
	// variables are added to the environment of every process.
	variables []string
}

func newSite(t *testing.T, cli string) *site {
	root := t.TempDir()
	return &site{t: t, root: root, address: tf.FreeAddress(t), cli: cli, operator: filepath.Join(root, "operator")}
}

// in returns the same site for a subtest.
func (s site) in(t *testing.T) *site {
	s.t = t
	return &s
}

// using returns the same site, with the operator's commands run by another executable.
func (s site) using(cli string) *site {
	s.cli = cli
	return &s
}

// as returns the same site, as someone with a settings folder of their own sees it.
func (s site) as(person string) *site {
	s.operator = s.path("people", person)
	return &s
}

func (s *site) path(parts ...string) string {
	return filepath.Join(s.root, filepath.Join(parts...))
}

// work returns a path in the folder that bots may read and write.
func (s *site) work(name string) string { return s.path("work", name) }

func (s *site) botDir(name string) string { return s.path("bots", name) }

func (s *site) env() []string {
	return append([]string{"EDGECTL_CONFIG=" + s.operator, "EDGECTL_CONTEXT=", "EDGECTL_TOKEN=", "EDGECTL_NATS="}, s.variables...)
}

// try runs one of the operator's commands. Its error holds the command and what it said.
func (s *site) try(stdin string, args ...string) (stdout string, err error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), tf.Patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, s.cli, args...)
	cmd.Env = append(os.Environ(), s.env()...)
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("it did not end within %s", tf.Patience)
	}
	if err != nil {
		err = fmt.Errorf("edgectl %s: %w\n%s%s", strings.Join(args, " "), err, stderr.Bytes(), lastLines(string(output)))
	}
	return string(output), err
}

// pipe runs a command that must succeed, with text on its standard input.
func (s *site) pipe(stdin string, args ...string) string {
	s.t.Helper()
	output, err := s.try(stdin, args...)
	tf.Check(s.t, err)
	return strings.TrimSpace(output)
}

// run runs a command that must succeed, and returns what it printed, less the space round it.
func (s *site) run(args ...string) string {
	s.t.Helper()
	return s.pipe("", args...)
}

// The exit codes that docs/cli.md promises.
const (
	exitFailed = 1
	exitDenied = 4
)

// fails runs a command that must end with an exit code.
func (s *site) fails(code int, args ...string) string {
	s.t.Helper()
	output, err := s.try("", args...)
	if exitCode(err) != code {
		s.t.Fatalf("edgectl %s must exit with %d, but ended with: %v", strings.Join(args, " "), code, err)
	}
	return output
}

func exitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return 0
}

// show returns the JSON document that a command prints.
func show[T any](s *site, args ...string) T {
	s.t.Helper()
	return decode[T](s.t, s.run(append([]string{"-o", "json"}, args...)...))[0]
}

// decode returns each JSON value in text. Numbers of no declared type keep their digits.
func decode[T any](t *testing.T, text string) (values []T) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	for {
		var value T
		err := decoder.Decode(&value)
		if errors.Is(err, io.EOF) {
			return values
		}
		if err != nil {
			t.Fatalf("%v, in: %s", err, text)
		}
		values = append(values, value)
	}
}

// field returns one field of each JSON object that a command prints, in a list or a line each, with spaces between.
// A name with dots reaches into objects.
func (s *site) field(name string, args ...string) string {
	s.t.Helper()
	var found []string
	for _, value := range entries(decode[any](s.t, s.run(append([]string{"-o", "json"}, args...)...))) {
		for part := range strings.SplitSeq(name, ".") {
			object, _ := value.(map[string]any)
			value = object[part]
		}
		found = append(found, fmt.Sprint(value))
	}
	return strings.Join(found, " ")
}

// entries returns the entries of a list that was printed as one document, or else the documents.
func entries(documents []any) []any {
	if len(documents) == 1 {
		if list, ok := documents[0].([]any); ok {
			return list
		}
	}
	return documents
}

// is fails the test unless got is want.
func (s *site) is(what, got, want string) {
	s.t.Helper()
	if got != want {
		s.t.Errorf("%s:\n got %s\nwant %s", what, got, want)
	}
}

// await waits until look returns want.
func (s *site) await(what, want string, look func() string) {
	s.t.Helper()
	s.awaitSettled(what, want, look, func(got string) bool { return got == want })
}

// awaitSettled waits until what look returns is settled, and it must then be want. If it never is, the test says what it last was.
func (s *site) awaitSettled(what, want string, look func() string, settled func(got string) bool) {
	s.t.Helper()
	got := look()
	defer func() {
		s.t.Helper()
		s.is(what, got, want)
	}()
	if settled(got) {
		return
	}
	tf.Await(s.t, what, func() bool {
		got = look()
		return settled(got)
	})
}

// awaitField waits until field returns want.
func (s *site) awaitField(name, want string, args ...string) {
	s.t.Helper()
	s.await(fmt.Sprintf("%q of edgectl %s", name, strings.Join(args, " ")), want, func() string { return s.field(name, args...) })
}

// awaitWords waits until look returns the words of want, which come one by one.
// A word that is repeated or passed over fails the test with no wait.
func (s *site) awaitWords(what, want string, look func() string) {
	s.t.Helper()
	words := func() string { return strings.Join(strings.Fields(look()), " ") }
	s.awaitSettled(what, want, words, func(got string) bool { return got != "" && !strings.HasPrefix(want, got+" ") })
}

// awaitRecords waits until the records of a stream have these values of a field, in this order.
func (s *site) awaitRecords(stream, name, want string) {
	s.t.Helper()
	s.awaitWords(fmt.Sprintf("%q of the records of %s", name, stream), want, func() string {
		return s.field(name, "streams", "read", stream)
	})
}

// awaitNoted waits until commands have written these words to a file in the work folder.
func (s *site) awaitNoted(file, want string) {
	s.t.Helper()
	s.awaitWords("what was noted in "+file, want, func() string { return tf.Read(s.work(file)) })
}

// appendTo adds lines to a file in the work folder, in one write.
func (s *site) appendTo(file string, lines ...string) {
	s.t.Helper()
	tf.Check(s.t, os.MkdirAll(s.work(""), 0o755))
	f, err := os.OpenFile(s.work(file), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	tf.Check(s.t, err)
	_, err = f.WriteString(strings.Join(lines, "\n") + "\n")
	tf.Check(s.t, errors.Join(err, f.Close()))
}

// numbered returns a record {"n": N} for each number from first to last, a line each.
func numbered(first, last int) string {
	var lines []string
	for n := first; n <= last; n++ {
		lines = append(lines, fmt.Sprintf(`{"n":%d}`, n))
	}
	return strings.Join(lines, "\n")
}

// setPolicy writes a bot's bot.yaml.
func (s *site) setPolicy(name, text string) {
	s.t.Helper()
	tf.Write(s.t, filepath.Join(s.botDir(name), "bot.yaml"), s.fill(text))
}

// apply applies a fleet file.
func (s *site) apply(text string) {
	s.t.Helper()
	s.pipe(s.fill(text), "apply", "-f", "-", "--yes")
}

// fill puts the work folder in the place of WORK.
func (s *site) fill(text string) string { return strings.ReplaceAll(text, "WORK", s.work("")) }

// script returns the arguments of a send that runs a shell script in the work folder.
func (s *site) script(bot, script string, flags ...string) []string {
	args := append([]string{"send", bot, "exec", "dir=" + s.work("")}, flags...)
	return append(args, "--", "sh", "-c", script)
}
