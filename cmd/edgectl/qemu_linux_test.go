package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/data/connector/all"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// hugeOffset is a place in a file that neither an int32 nor a uint32 can hold.
const hugeOffset int64 = 5 << 30

func TestARMBotsServeARelayOfThisMachine(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	for arch, emulator := range map[string]string{"arm": "qemu-arm-static", "arm64": "qemu-aarch64-static"} {
		t.Run(arch, func(t *testing.T) {
			t.Parallel()
			b := startEmulatedBot(t, arch, emulator)
			b.checkExec()
			b.checkCollectsLargeNumbers()
			b.checkCollectsHugeFile()
		})
	}
}

// emulatedBot is a bot process under qemu-user, with a relay of its own.
type emulatedBot struct {
	*tf.Fleet
	// argv starts the process.
	argv    []string
	process *tf.Process
	// readable is the folder that its policy lets it read.
	readable string
}

// startEmulatedBot enrols a bot named pi, and waits until it is online.
func startEmulatedBot(t *testing.T, arch, emulator string) *emulatedBot {
	qemu := testnet.Need(t, emulator)
	// With a release's flags and environment, Go reuses the packages that it compiled for one.
	binary := tf.Program{
		Package: "./cmd/edgectl",
		Flags:   []string{"-trimpath", "-ldflags=-s -w"},
		Env:     []string{"GOARCH=" + arch, "GOARM=7", "GOARM64=v8.0"},
	}.Build(t)

	b := &emulatedBot{Fleet: tf.Start(t, tf.Connectors(all.Kinds()...)), readable: t.TempDir()}
	token, err := b.Enroll(t.Context(), fleet.TokenRequest{Name: "pi"})
	tf.Check(t, err)
	dir := t.TempDir()
	tf.Write(t, filepath.Join(dir, policy.File), fmt.Sprintf("allow: {exec: true, read: [%q]}\n", b.readable))
	b.argv = []string{qemu, binary, "bot", "run", "--dir", dir}
	b.process = tf.Spawn(t, []string{"EDGECTL_TOKEN=" + token.Token}, b.argv...)
	t.Cleanup(func() {
		if t.Failed() {
			printed := b.process.Printed()
			t.Logf("the end of what the bot printed:\n%s", printed[max(len(printed)-3000, 0):])
		}
	})

	bot := b.AwaitBot("pi", "to be online with its facts", func(bot *fleet.Bot) bool {
		return bot.Status == fleet.BotOnline && bot.Facts["arch"] != ""
	})
	if bot.Facts["arch"] != arch {
		t.Fatalf("the bot says that it runs on %s", bot.Facts["arch"])
	}
	return b
}

func (b *emulatedBot) checkExec() {
	result := b.Must(tf.Shell("pi", "echo hello; exit 3")).Results[0]
	if result.Stdout != "hello\n" || result.ExitCode == nil || *result.ExitCode != 3 {
		b.T.Fatalf("exec gave %+v", result)
	}
}

// checkCollectsLargeNumbers has the bot compare and add numbers whose low 32 bits would give the opposite answer.
func (b *emulatedBot) checkCollectsLargeNumbers() {
	path := tf.Write(b.T, filepath.Join(b.readable, "meter.json"), `{"n":4294967297,"step":0,"limit":2}
{"n":2,"step":0,"limit":4294967297}
{"n":2147483647,"step":2147483647,"limit":2147483647}
{"n":-4294967290,"step":0,"limit":0}
{"n":9007199254740993,"step":0,"limit":9007199254740992}
`)
	b.MustApply(fmt.Sprintf(`collectors:
  meter: {bots: pi, stream: meter, file: {path: %q, format: json}, where: "n + step > limit && n < 10000000000000000"}`, path))
	b.checkNumbers("meter", 4294967297, 2147483647, 9007199254740993)
}

// checkCollectsHugeFile has the bot follow the end of a sparse file, across a crash.
func (b *emulatedBot) checkCollectsHugeFile() {
	path := tf.Write(b.T, filepath.Join(b.readable, "huge.json"), `{"n":0}`+"\n")
	tf.Check(b.T, os.Truncate(path, hugeOffset))
	b.appendTo(path, "\n")
	b.MustApply(fmt.Sprintf(`collectors:
  huge: {bots: pi, stream: huge, file: {path: %q, format: json, start: end}}`, path))
	b.AwaitCollector("pi", "huge", "to run", func(c *fleet.Collector) bool { return c.State == fleet.CollectorRunning })
	b.appendTo(path, `{"n":1}`+"\n")
	b.checkNumbers("huge", 1)

	b.process.Kill()
	b.appendTo(path, `{"n":2}`+"\n")
	b.process = tf.Spawn(b.T, nil, b.argv...)
	b.checkNumbers("huge", 1, 2)

	args, err := fleet.NewArgs(map[string]any{"path": path, "offset": hugeOffset + 1, "limit": 7})
	tf.Check(b.T, err)
	result := b.Must(client.Request{Target: "pi", Action: "file.read", Args: args}).Results[0]
	if result.Stdout != `{"n":1}` {
		b.T.Fatalf("file.read gave %+v", result)
	}
}

func (b *emulatedBot) appendTo(path, text string) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	tf.Check(b.T, err)
	defer file.Close()
	_, err = file.WriteString(text)
	tf.Check(b.T, err)
}

// checkNumbers waits for a stream's records, and checks the field n of each.
func (b *emulatedBot) checkNumbers(stream string, want ...int64) {
	b.T.Helper()
	var got []int64
	for _, record := range b.AwaitRecords(stream, len(want)) {
		var fields struct{ N int64 }
		tf.Check(b.T, json.Unmarshal(record.Data, &fields))
		got = append(got, fields.N)
	}
	if !slices.Equal(got, want) {
		b.T.Fatalf("%s holds %v, not %v", stream, got, want)
	}
}
