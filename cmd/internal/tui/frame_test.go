package tui

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/vt"
	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// changes returns a pulse about n of a fleet's bots, each of which has a new status and new samples.
func changes(random *rand.Rand, n, of int) (pulse fleet.Pulse) {
	for _, i := range random.Perm(of)[:n] {
		name := fmt.Sprint("shop-", i)
		pulse.Bots = append(pulse.Bots, fleet.Bot{
			Name: name, Status: []fleet.BotStatus{fleet.BotOffline, fleet.BotOnline}[min(random.IntN(10), 1)],
			Version: "1.4.2", Transport: "h3", Labels: fleet.Labels{"region": "eu", "role": "shop"},
		})
		pulse.Beats = append(pulse.Beats, fleet.Beat{Bot: name, LatencyMS: 80 * random.Float64(), CPU: random.Perm(30), Memory: random.Perm(30)})
	}
	return pulse
}

// showing returns the TUI of an admin, on a made-up fleet that is sorted by CPU, so that every change moves a row.
func showing(ctx context.Context, c *client.Client, bots int) *ui {
	u := newUI(ctx, Options{Client: c})
	u.me.Role, u.heard, u.width, u.height = fleet.RoleAdmin, time.Now(), 160, 50
	u.roster.apply(prepare(changes(rand.New(rand.NewPCG(1, 1)), bots, bots)))
	for u.roster.order.name != "cpu" {
		u.roster.nextOrder()
	}
	return u
}

func TestAnyKeysInAnyWindowGiveAFrameThatFits(t *testing.T) {
	f := testfleet.Start(t)
	f.AddBot(testfleet.BotSpec{Name: "shop-0"})
	f.Must(testfleet.Ping("shop-0"))
	keys := []tea.KeyPressMsg{{Code: tea.KeyEnter}, {Code: tea.KeyEnter}, {Code: tea.KeyEscape}, {Code: tea.KeyTab}, {Code: tea.KeyBackspace}, {Code: tea.KeyPgDown}, {Code: tea.KeyLeft}}
	for _, r := range "123/:? adefgGhjklnoprstuy界" {
		keys = append(keys, tea.KeyPressMsg{Code: r, Text: string(r)})
	}
	property.Check(t, func(t *rapid.T) {
		u := showing(context.Background(), f.Client, rapid.SampledFrom([]int{0, 1, 70}).Draw(t, "bots"))
		defer u.close()
		t.Repeat(map[string]func(*rapid.T){
			"press": func(t *rapid.T) {
				for _, key := range rapid.SliceOfN(rapid.SampledFrom(keys), 1, 4).Draw(t, "keys") {
					u.Update(key)
				}
			},
			"resize": func(t *rapid.T) {
				u.Update(tea.WindowSizeMsg{Width: rapid.IntRange(minWidth-2, 120).Draw(t, "width"), Height: rapid.IntRange(minHeight-2, 40).Draw(t, "height")})
			},
			"": func(t *rapid.T) {
				for len(u.inbox) > 0 {
					u.Update(u.listen())
				}
				lines := strings.Split(u.View().Content, "\n")
				if len(lines) > u.height || slices.ContainsFunc(lines, func(l string) bool { return line(l).width() > u.width }) {
					t.Fatalf("this does not fit %dx%d:\n%s", u.width, u.height, u.View().Content)
				}
			},
		})
	})
}

func TestTheCursorStaysOnItsBotAsRowsMove(t *testing.T) {
	u := showing(t.Context(), &client.Client{}, 500)
	v, random := u.top().(*fleetView), rand.New(rand.NewPCG(2, 2))
	v.move(40)
	held := v.current()
	for range 10 {
		u.roster.apply(prepare(changes(random, 300, 500)))
		if v.current() != held {
			t.Fatalf("it went from %s to %s", held.Name, v.current().Name)
		}
	}
}

func TestAFrameOfALargeFleetAllocatesNoMoreThanThatOfASmallOne(t *testing.T) {
	allocations := func(bots int) float64 {
		u := showing(t.Context(), &client.Client{}, bots)
		return testing.AllocsPerRun(5, func() { u.View() })
	}
	if small, large := allocations(100), allocations(10_000); large > 1.2*small {
		t.Errorf("a frame makes %v allocations with 100 bots, and %v with 10,000", small, large)
	}
}

// BenchmarkFrame is a key and its frame, whose cost must not grow with the fleet.
func BenchmarkFrame(b *testing.B) {
	for _, bots := range []int{100, 10_000, 100_000} {
		b.Run(fmt.Sprint(bots, "_bots"), func(b *testing.B) {
			u := showing(b.Context(), &client.Client{}, bots)
			for i := 0; b.Loop(); i++ {
				u.Update(tea.KeyPressMsg{Code: []rune{tea.KeyDown, tea.KeyUp}[i%2]})
				u.View()
			}
		})
	}
}

// frames is a terminal that passes on each write.
type frames chan []byte

func (f frames) Write(p []byte) (int, error) {
	f <- slices.Clone(p)
	return len(p), nil
}

// BenchmarkKeyToScreen times a key from its byte to the write that shows its effect,
// through Bubble Tea, while 1,000 of 10,000 bots change each second. Run it with -benchtime 1000x.
func BenchmarkKeyToScreen(b *testing.B) {
	const bots = 10_000
	ctx, stop := context.WithCancel(b.Context())
	u := showing(ctx, &client.Client{}, bots)
	u.spawn(ctx, func(post func(news)) {
		for random, second := rand.New(rand.NewPCG(3, 3)), time.Tick(time.Second); ctx.Err() == nil; <-second {
			change := prepare(changes(random, 1000, bots))
			post(func() { u.roster.apply(change) })
		}
	})
	in, keyboard, err := os.Pipe()
	testfleet.Check(b, err)
	out, screen := make(frames, 16), vt.NewEmulator(u.width, u.height)
	go func() { _, _ = io.Copy(io.Discard, screen) }()
	go func() {
		defer close(out)
		_ = u.run(ctx, tea.WithInput(in), tea.WithOutput(out), tea.WithWindowSize(u.width, u.height), tea.WithEnvironment([]string{"TERM=xterm-256color", "CLICOLOR_FORCE=1"}))
	}()
	shown := func(text string, want bool) (at time.Time) {
		for patience := time.After(10 * time.Second); strings.Contains(screen.String(), text) != want; {
			select {
			case frame := <-out:
				at = time.Now()
				_, _ = screen.Write(bytes.ReplaceAll(frame, []byte("\n"), []byte("\r\n"))) // as a terminal's driver does
			case <-patience:
				b.Fatalf("%q shown should be %t:\n%s", text, want, screen.String())
			}
		}
		return at
	}
	shown("Fleet", true)
	var took []time.Duration
	for i := 0; b.Loop(); i++ {
		time.Sleep(rand.N(time.Second / 60)) // a person does not type in step with the frames
		start := time.Now()
		_, _ = keyboard.WriteString([]string{" ", "\x1b[27u"}[i%2]) // mark and move down, then unmark
		took = append(took, shown("1 marked", i%2 == 0).Sub(start))
	}
	stop()
	for range out {
	}
	u.close()
	slices.Sort(took)
	b.ReportMetric(0, "ns/op")
	for unit, share := range map[string]int{"p50-ms": 50, "p99-ms": 99, "max-ms": 100} {
		b.ReportMetric(took[(len(took)-1)*share/100].Seconds()*1000, unit)
	}
}
