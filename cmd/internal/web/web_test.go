package web_test

import (
	"context"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"github.com/edgectl/edgectl/cmd/internal/web"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/testbrowser"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

const ward = `
entities:
  /patient/:id:
    from: vitals
    groups: {"/ward/:name": {name: ward}}
    windows: {pulse: {of: bpm, over: 1h, stats: [count, max]}}
    patterns: {racing: {when: "bpm > 130"}}
  /ward/:name:
    aggregates: {mean_pulse: {mean: bpm}}
sinks:
  copy: {from: vitals, stream: copies}`

func serve(t *testing.T, c *client.Client) (link string, stop func()) {
	server, err := web.Listen(c, "localhost:0")
	tf.Check(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		tf.Check(t, <-served)
	})
	t.Cleanup(stop)
	return server.Link(), stop
}

func publish(f *tf.Fleet, records string) {
	_, err := f.Client.Publish(f.T.Context(), "vitals", []byte(records), "")
	tf.Check(f.T, err)
}

type visitor struct {
	t *testing.T
	http.Client
	// at is where the last request ended up.
	at string
}

func newVisitor(t *testing.T) *visitor {
	jar, _ := cookiejar.New(nil)
	return &visitor{t: t, Client: http.Client{Jar: jar}}
}

func (v *visitor) want(status int, method, address, host string) string {
	v.t.Helper()
	request, err := http.NewRequest(method, address, nil)
	tf.Check(v.t, err)
	if host != "" {
		for _, cookie := range v.Jar.Cookies(request.URL) {
			request.AddCookie(cookie)
		}
		request.Host = host
	}
	response, err := v.Do(request)
	tf.Check(v.t, err)
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	v.at = response.Request.URL.String()
	if response.StatusCode != status || !strings.HasPrefix(response.Header.Get("Content-Security-Policy"), "default-src 'none'") {
		v.t.Fatalf("%s %s gave %d with %v, want %d: %s", method, address, response.StatusCode, response.Header, status, body)
	}
	return string(body)
}

func TestOnlyTheFirstToOpenTheLinkGetsInAndCanChangeNothing(t *testing.T) {
	f := tf.Start(t)
	link, _ := serve(t, f.Client)
	owner, other := newVisitor(t), newVisitor(t)
	other.want(http.StatusUnauthorized, "GET", link+"x", "")
	other.want(http.StatusForbidden, "GET", link, "rebound.example")
	owner.want(http.StatusOK, "GET", link, "")
	root := owner.at
	if strings.Contains(root, "code=") || !strings.Contains(owner.want(http.StatusOK, "GET", root+"api/whoami", ""), `"admin"`) {
		t.Fatalf("the link led to %s", root)
	}
	for _, address := range []string{link, root, root + "api/whoami", root + "api/pulse"} {
		other.want(http.StatusUnauthorized, "GET", address, "")
	}
	owner.want(http.StatusForbidden, "GET", root+"api/whoami", "rebound.example:80")
	owner.want(http.StatusOK, "GET", root+"api/whoami", "localhost:8000")
	owner.want(http.StatusMethodNotAllowed, "POST", root+"api/streams", "")
	owner.want(http.StatusNotFound, "GET", root+"v1/tokens", "")
	owner.want(http.StatusBadRequest, "GET", root+"api/records?stream=_events&since=soon", "")
	if elsewhere, _ := url.Parse("http://127.0.0.1:1/"); len(owner.Jar.Cookies(elsewhere)) > 0 {
		t.Error("a program on another port would be sent the cookie")
	}
}

func TestItListensOnlyOnLoopback(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0", "example.invalid:0", "7480"} {
		if _, err := web.Listen(nil, address); err == nil || !strings.Contains(err.Error(), "only on loopback") {
			t.Errorf("%s gave %v", address, err)
		}
	}
}

func TestItShowsNoMoreThanItsIdentityMaySee(t *testing.T) {
	f := tf.Start(t)
	f.MustApply(ward)
	publish(f, `{"id":"p1","ward":"east","bpm":70}`)
	tf.Await(t, "the patient", func() bool { _, err := f.Entity(t.Context(), "/patient/p1"); return err == nil })
	link, _ := serve(t, f.Login(fleet.Grant{Name: "porter", Role: fleet.RoleViewer, Streams: []string{"doors"}}))
	porter := newVisitor(t)
	porter.want(http.StatusOK, "GET", link, "")
	root := porter.at
	porter.want(http.StatusForbidden, "GET", root+"api/records?stream=vitals", "")
	if got := porter.want(http.StatusOK, "GET", root+"api/entities", ""); strings.Contains(got, "p1") {
		t.Errorf("it shows %s", got)
	}
}

// watchBrowser fails the test for a request to another origin, an exception, or a breach of the page's policy.
func watchBrowser(t *testing.T, b *testbrowser.Browser, origin string) {
	ctx, cancel := context.WithCancel(b.Tab)
	requests, console := chromedp.Events(ctx, network.RequestWillBeSent), chromedp.Console(ctx)
	var watching sync.WaitGroup
	seen := 0
	watching.Go(func() {
		for sent, err := range requests {
			seen++
			if err != nil {
				return
			} else if !strings.HasPrefix(sent.Request.URL, origin) {
				t.Errorf("the page asked for %s", sent.Request.URL)
			}
		}
	})
	watching.Go(func() {
		for message, err := range console {
			if err != nil {
				return
			} else if message.IsException() || message.Type == chromedp.ConsoleError && message.Source != "network" {
				t.Errorf("the console says %s", message)
			}
		}
	})
	t.Cleanup(func() {
		cancel()
		watching.Wait()
		if seen < 10 {
			t.Errorf("only %d requests were watched", seen)
		}
	})
}

func TestTheDashboardIsLiveAndShowsRecordsAsText(t *testing.T) {
	const markup = `<img src=x onerror=document.title='ran'>`
	b := testbrowser.Open(t, "about:blank")
	f := tf.Start(t)
	f.MustApply(ward)
	f.AddBot(tf.BotSpec{Name: "gateway-1"})
	publish(f, `{"id":"p1","ward":"east","bpm":60,"name":"Ada"}
{"id":"p1","ward":"east","bpm":70,"name":"Ada"}
{"id":"<b>p2","ward":"east","bpm":80,"name":"`+markup+`\u202e","serial":9007199254740993}`)
	link, stop := serve(t, f.Client)
	origin, _, _ := strings.Cut(link, "?")
	watchBrowser(t, b, origin)
	click := func(selector string) {
		// The page is live, so what was found may be drawn again before it is clicked.
		tf.Await(t, "a click on "+selector, func() bool { return chromedp.Do(b.Tab, chromedp.Click(chromedp.CSS(selector))) == nil })
	}
	// Each view must keep text as text, and fit a phone.
	inspect := func() {
		t.Helper()
		b.Do(chromedp.EmulateViewport(360, 700))
		tf.Await(t, "the page to fit a phone", func() bool { return b.Holds("document.documentElement.scrollWidth <= 360") })
		b.Do(chromedp.EmulateViewport(1280, 900))
		if !b.Holds(`!document.querySelector("main img, td b") && document.title != "ran"`) {
			t.Error("a record became markup")
		}
	}

	b.Do(chromedp.Navigate(link))
	b.Await("/ward/east 2 members 75 mean_pulse", "No active patterns", markup+`\u202e`, "9007199254740993", "live")
	publish(f, `{"id":"p1","ward":"east","bpm":150,"name":"Ada"}`)
	b.Await("115 mean_pulse", "1 racing", "Active patterns")
	inspect()

	click(`h3 a`)
	b.Await("Members", "/patient/<b>p2")
	click(`td a[href$="p1"]`)
	b.Await("racing", "pulse 3 150")
	// The chart has the past, from the stream, and goes on live.
	publish(f, `{"id":"p1","ward":"east","bpm":90,"name":"Ada"}`)
	b.Await("pulse 4 150")
	tf.Await(t, "the chart's points", func() bool {
		points, _ := chromedp.Run(b.Tab, chromedp.Evaluate[string](`import("./chart.js").then(m => m.series("/patient/p1", "latest", "bpm")[1].join())`, chromedp.EvalAwaitPromise))
		return strings.HasSuffix(points, "70,150,90") && b.Holds(`document.querySelector(".chart canvas").width > 0`)
	})
	inspect()

	click(`nav a[href="#/search"]`)
	b.Await("Text is looked for")
	b.Do(chromedp.SendKeys(chromedp.CSS(`input[name=text]`), "ONERROR\r"))
	b.Await("/patient/<b>p2", "name "+markup, "serial 9007199254740993")
	inspect()
	if strings.Contains(b.Text(), "Ada") {
		t.Errorf("the search shows %s", b.Text())
	}
	b.Do(chromedp.SendKeys(chromedp.CSS(`input[name=where]`), "bpm >\r"))
	b.Await("the expression is not valid")

	click(`nav a[href="#/fleet"]`)
	b.Await("gateway-1 online", "copy running vitals")
	inspect()
	f.StopRelay()
	b.Await("stale")
	f.StartRelay()
	b.Await("admin live")
	stop()
	b.Await("The dashboard has stopped")
}
