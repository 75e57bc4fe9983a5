package collect_test

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// planter writes lines with random secrets in them, and remembers each as it is and as it was spelled.
type planter struct {
	*rand.Rand
	secrets []string
}

func (p *planter) card() string {
	digits := fmt.Sprintf("%d%014d", 4+p.IntN(2), p.Int64N(1e14))
	sum := 0
	for i, c := range digits {
		d := int(c-'0') * (2 - i%2)
		sum += d/10 + d%10
	}
	digits += strconv.Itoa((10 - sum%10) % 10)
	p.secrets = append(p.secrets, digits)
	return digits
}

// secret returns one of any kind, escaped up to twice.
func (p *planter) secret() string {
	card := p.card()
	groups := []string{card[:4], card[4:8], card[8:12], card[12:]}
	spellings := []string{
		card, strings.Join(groups, " "), strings.Join(groups, "-"),
		fmt.Sprintf("user%d+tag@mail%d.example.com", p.IntN(1e6), p.IntN(1e6)),
		fmt.Sprintf("198.%d.%d.%d", 100+p.IntN(156), 100+p.IntN(156), 100+p.IntN(156)),
		fmt.Sprintf("2001:db8:%x::%x", p.IntN(1<<16), p.IntN(1<<16)),
		fmt.Sprintf("token=t%d", p.Int64()),
	}
	text := spellings[p.IntN(len(spellings))]
	p.secrets = append(p.secrets, text)
	for range p.IntN(3) {
		text = url.QueryEscape(text)
		p.secrets = append(p.secrets, text)
	}
	return text
}

// value returns JSON with secrets in its texts, numbers and names.
func (p *planter) value(depth int) string {
	switch p.IntN(3 + min(depth, 2)) {
	case 0:
		return p.card()
	case 1:
		return `"see\n` + p.secret() + `"`
	case 2:
		text := p.secret()
		at := p.IntN(len(text))
		escaped := fmt.Sprintf(`%s\u%04x%s`, text[:at], text[at], text[at+1:])
		p.secrets = append(p.secrets, escaped)
		return `"` + escaped + `"`
	case 3:
		return "[" + p.value(depth-1) + "," + p.value(depth-1) + "]"
	}
	return fmt.Sprintf(`{"%s":%s}`, p.secret(), p.value(depth-1))
}

// jsonLine is not JSON one time in four. Each has the word marker, which is no secret.
func (p *planter) jsonLine() string {
	return fmt.Sprintf(`{"note":"marker","v":%s%s}`, p.value(3), []string{"", "", "", ","}[p.IntN(4)])
}

func (p *planter) accessLine() string {
	if p.IntN(4) == 0 {
		return "marker " + p.secret()
	}
	return fmt.Sprintf(`10.0.0.1 - - [04/Jan/2027:13:21:30 +0000] "GET /marker?q=%s HTTP/1.1" 200 5 "%s" "-"`, p.secret(), p.secret())
}

// unpacked returns each file under a folder, followed by whatever is compressed in it.
func unpacked(t *testing.T, dir string) map[string][]byte {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	tf.Check(t, err)
	defer decoder.Close()
	const magic = "\x28\xb5\x2f\xfd"
	files := map[string][]byte{}
	tf.Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		all := bytes.NewBuffer(slices.Clone(data))
		for at := bytes.Index(data, []byte(magic)); at >= 0; at = bytes.Index(data, []byte(magic)) {
			tf.Check(t, decoder.Reset(bytes.NewReader(data[at:])))
			_, _ = io.Copy(all, decoder) // it fails at whatever follows the frame
			data = data[at+len(magic):]
		}
		files[strings.TrimPrefix(path, dir)] = all.Bytes()
		return err
	}))
	return files
}

// search fails if a file has a secret, or if none whose path has each of places has the marker, which shows that they were unpacked.
func (p *planter) search(t *testing.T, files map[string][]byte, places ...string) {
	t.Helper()
	const prefix = 8
	byPrefix := map[string][]string{}
	for _, secret := range p.secrets {
		byPrefix[secret[:prefix]] = append(byPrefix[secret[:prefix]], secret)
	}
	for path, data := range files {
		for at := range len(data) - prefix {
			if data[at] == 0 {
				continue // most of a database is empty
			}
			for _, secret := range byPrefix[string(data[at:at+prefix])] {
				if bytes.HasPrefix(data[at:], []byte(secret)) {
					t.Fatalf("%s has %s", path, secret)
				}
			}
		}
		if bytes.Contains(data, []byte("marker")) {
			places = slices.DeleteFunc(places, func(place string) bool { return strings.Contains(path, place) })
		}
	}
	if len(places) > 0 {
		t.Errorf("no record was seen in %v", places)
	}
}

func TestNoSecretThatMaskHidesIsInAnyFileOfTheBotOrTheRelay(t *testing.T) {
	t.Parallel()
	const lines = 300
	var relayLog *os.File
	f := tf.Start(t, connectors(), func(f *tf.Fleet) {
		var err error
		relayLog, err = os.Create(filepath.Join(f.Config.Data, "relay.log"))
		tf.Check(t, err)
		t.Cleanup(func() { _ = relayLog.Close() })
		f.Config.Log = slog.New(slog.NewTextHandler(relayLog, &slog.HandlerOptions{Level: slog.LevelDebug}))
	})
	dir, p := t.TempDir(), &planter{Rand: rand.New(rand.NewPCG(17, 1))}
	bot := f.AddBot(tf.BotSpec{Name: "shop", Policy: fmt.Sprintf("allow: {read: [%q]}", dir), Parts: f.Collecting()})
	collectors := []struct {
		name, keys string
		line       func() string
	}{
		{"json", "format: json}, bots: shop", p.jsonLine},
		{"parsed", "format: text}, bots: shop, parse: {format: json}, set: {copy: v}", p.jsonLine},
		{"nginx", "format: combined}, bots: shop", p.accessLine},
		{"relay", "format: json}", p.jsonLine},
	}
	text := "collectors:\n"
	for _, c := range collectors {
		text += fmt.Sprintf("  %s: {stream: %[1]s, file: {path: %q, %s, mask: [card, email, ip, {pattern: 'token=\\w+'}]}\n", c.name, filepath.Join(dir, c.name), c.keys)
		tf.Write(t, filepath.Join(dir, c.name), "")
	}
	f.MustApply(text)
	f.AwaitCollector("shop", "json", "to run", func(c *fleet.Collector) bool { return c.State == fleet.CollectorRunning })

	// With the relay away, the records stay in the spool.
	f.StopRelay()
	for _, c := range collectors {
		var log strings.Builder
		for range lines {
			log.WriteString(c.line() + "\n")
		}
		tf.Write(t, filepath.Join(dir, c.name), log.String())
	}
	tf.Await(t, "the spool to have the records", func() bool {
		return bytes.Count(bytes.Join(slices.Collect(maps.Values(unpacked(t, bot.Dir))), nil), []byte("marker")) >= 3*lines
	})
	p.search(t, unpacked(t, bot.Dir), "spool")

	f.StartRelay()
	answers := map[string][]byte{}
	for _, c := range collectors {
		tf.Await(t, "each line of "+c.name+" to be a record or a dead letter", func() bool {
			answers[c.name] = nil
			for _, dead := range []bool{false, true} {
				for record, err := range f.Read(t.Context(), c.name, client.ReadOptions{Dead: dead}) {
					if err != nil {
						return false
					}
					answers[c.name] = append(answers[c.name], record.Data...)
				}
			}
			return bytes.Count(answers[c.name], []byte("marker")) == lines
		})
	}
	_, err := f.FlushLake(t.Context(), "")
	tf.Check(t, err)
	bot.Stop()
	f.StopRelay()
	p.search(t, answers)
	p.search(t, unpacked(t, bot.Dir))
	p.search(t, unpacked(t, f.Config.Data), ".blk", ".parquet")
}

func TestSetFollowsTheBotsLabels(t *testing.T) {
	s := openShop(t, "")
	s.f.MustApply(s.file(`, set: {shop: "_labels.shop ?? 'none'"}`))
	awaitRunning(s.f, "shop", "log", 2)
	s.write(1, 0)
	if first := s.f.AwaitRecords("app", 1)[0].Data; !bytes.Contains(first, []byte(`"shop":"none"`)) {
		t.Errorf("the first record is %s", first)
	}
	_, err := s.f.Label(t.Context(), fleet.LabelChange{Target: "shop", Set: fleet.Labels{"shop": "17"}})
	tf.Check(t, err)
	s.f.Must(tf.Ping("shop")) // a bot has its labels before any later run
	s.write(1, 0)
	if second := s.f.AwaitRecords("app", 2)[1].Data; !bytes.Contains(second, []byte(`"shop":"17"`)) {
		t.Errorf("the second record is %s", second)
	}
}
