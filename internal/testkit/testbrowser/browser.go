// Package testbrowser drives a real, headless Chromium for as long as a test runs.
package testbrowser

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// Browser is one tab, with a fresh profile.
type Browser struct {
	// Tab is the context for chromedp's own calls.
	Tab context.Context
	t   testing.TB
}

// Open starts the browser on a page.
func Open(t testing.TB, url string) *Browser {
	t.Helper()
	program := testnet.Need(t, "chromium")
	// Its helpers may write to the profile a moment after it has gone, which would fail t.TempDir.
	profile, err := os.MkdirTemp("", "testbrowser")
	testfleet.Check(t, err)
	options := []chromedp.ExecAllocatorOption{chromedp.ExecPath(program), chromedp.UserDataDir(profile), chromedp.StartTimeout(testfleet.Patience), chromedp.Flag("no-sandbox", os.Geteuid() == 0)}
	for _, flag := range []string{"headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-component-update", "disable-sync"} {
		options = append(options, chromedp.Flag(flag, true))
	}
	limited, stop := context.WithTimeout(context.Background(), 8*time.Minute)
	allocator, end := chromedp.NewExecAllocator(limited, options...)
	tab, closeTab := chromedp.NewContext(allocator)
	t.Cleanup(func() {
		closeTab()
		end()
		stop()
		_ = os.RemoveAll(profile)
	})
	b := &Browser{tab, t}
	b.Do(chromedp.EmulateViewport(1280, 900), chromedp.Navigate(url))
	// A scroll bar would take its width from the edge of a screenshot.
	_, err = chromedp.Call(tab, emulation.SetScrollbarsHidden, emulation.SetScrollbarsHiddenParams{Hidden: true})
	testfleet.Check(t, err)
	return b
}

// Do runs the steps, and ends the test if one fails.
func (b *Browser) Do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	testfleet.Check(b.t, chromedp.Do(b.Tab, steps...))
}

// Holds reports whether a JavaScript expression is true on the page.
func (b *Browser) Holds(expression string) bool {
	holds, err := chromedp.Run(b.Tab, chromedp.Evaluate[bool]("Boolean("+expression+")"))
	return err == nil && holds
}

// Text returns what the page shows, with a space for each run of white space.
func (b *Browser) Text() string {
	text, _ := chromedp.Run(b.Tab, chromedp.Evaluate[string]("document.body.innerText"))
	return strings.Join(strings.Fields(text), " ")
}

// Await waits until the page shows each of the texts.
func (b *Browser) Await(texts ...string) {
	b.t.Helper()
	shown := false
	defer func() {
		if !shown {
			b.t.Logf("the page shows: %s", b.Text())
		}
	}()
	for _, text := range texts {
		testfleet.Await(b.t, "the page to show "+text, func() bool { return strings.Contains(b.Text(), text) })
	}
	shown = true
}

// Screenshot saves the whole page as a PNG.
func (b *Browser) Screenshot(path string) {
	b.t.Helper()
	image, err := chromedp.Run(b.Tab, chromedp.FullScreenshot(100))
	testfleet.Check(b.t, err)
	testfleet.Check(b.t, os.WriteFile(path, image, 0o644))
}
