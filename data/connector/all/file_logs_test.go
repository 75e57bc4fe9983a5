package all_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestNginxsOwnLogIsRead(t *testing.T) {
	t.Parallel()
	began, path := time.Now().Truncate(time.Second), filepath.Join(t.TempDir(), "access.log")
	url := testnet.Nginx(t, "http://"+testnet.FreeAddress(t), testnet.NginxConfig{Directives: "access_log " + path + "; return 200 hello;"})
	c := collect(t, "file", connector.Machine{}, object{"path": path, "format": "combined"})
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	must(t, err)
	defer conn.Close()
	// The user is `a] "b`.
	_, err = io.WriteString(conn, "GET /caf\xc3\xa9?q=\"x\" HTTP/1.0\r\nAuthorization: Basic YV0gImI6cA==\r\nUser-Agent: say \"hi\" \\\r\n\r\n")
	must(t, err)

	got := c.awaitCount(1)
	_, rest, _ := strings.Cut(got.records[0], `,"method"`)
	const want = `:"GET","path":"/café?q=\"x\"","protocol":"HTTP/1.0","status":200,"bytes":5,"referer":"-","user_agent":"say \"hi\" \\"}`
	if !strings.HasPrefix(got.records[0], `{"remote_addr":"127.0.0.1","remote_user":"a] \"b",`) || rest != want {
		t.Errorf("got %s", got.records[0])
	}
	if at := got.times[0]; at.Before(began) || at.After(time.Now()) || at.Nanosecond() != 0 {
		t.Errorf("its time is %v", at)
	}
}

// containerPiece is a line of a container's log.
func containerPiece(format, output, text string, last bool) string {
	const at = "2026-03-01T10:00:00Z"
	tag, end := "P", ""
	if last {
		tag, end = "F", `\n`
	}
	if format == "cri" {
		return fmt.Sprintf("%s %s %s %s\n", at, output, tag, text)
	}
	return fmt.Sprintf(`{"log":"%s%s","stream":%q,"time":%q}`+"\n", text, end, output, at)
}

func messagesOf(t testing.TB, records []string) (messages []string) {
	for _, record := range records {
		var fields struct{ Message string }
		must(t, json.Unmarshal([]byte(record), &fields))
		messages = append(messages, fields.Message)
	}
	return messages
}

func TestAContainersLinesComeWholeAndOnceAcrossRestartsAndRotations(t *testing.T) {
	t.Parallel()
	property.Check(t, func(r *rapid.T) {
		format, path := rapid.SampledFrom([]string{"cri", "docker"}).Draw(r, "format"), filepath.Join(t.TempDir(), "0.log")
		var want []string
		open, pieces, rotations := map[string]string{}, 0, 0
		write := func(output string, size int, last bool) {
			pieces++
			text := fmt.Sprintf("secret%d%s;", pieces, strings.Repeat("x", size))
			appendTo(t, path, containerPiece(format, output, text, last))
			open[output] += text
			if last {
				want = append(want, open[output])
				delete(open, output)
			}
		}
		write("stdout", 0, true)
		c := newStepped(t, object{"path": path, "format": format, "quiet": "1h"})
		defer c.halt()
		c.drain()
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 9), 5, 30).Draw(r, "steps") {
			output := []string{"stdout", "stderr"}[step%2]
			switch step {
			case 0, 1, 2, 3, 4:
				write(output, rapid.SampledFrom([]int{0, 16 << 10}).Draw(r, "size"), step < 2)
			case 5:
				rotations++
				must(t, os.Rename(path, fmt.Sprintf("%s.20260301-1000%02d", path, rotations)))
				write(rapid.SampledFrom([]string{"stdout", "stderr"}).Draw(r, "output"), 0, rapid.Bool().Draw(r, "last"))
			case 6:
				c.step()
			case 7:
				c.drain()
			case 8, 9:
				c.halt()
			}
			if strings.Contains(string(c.position), "secret") {
				r.Fatalf("the position holds text: %s", c.position)
			}
		}
		write("stdout", 0, true)
		write("stderr", 0, true)
		c.halt() // a running collector would take a while to look for rotations
		for deadline := time.Now().Add(2 * time.Minute); !slices.Contains(messagesOf(t, c.records), want[len(want)-1]) && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			c.drain()
		}
		if got := messagesOf(t, c.records); !slices.Equal(got, want) || len(c.dead)+len(c.gaps) > 0 {
			r.Fatalf("got  %.30q\nwant %.30q\ndead %.80v, gaps %v", got, want, c.dead, c.gaps)
		}
	})
}

func TestAnUnfinishedLineHoldsBackNoOtherOutput(t *testing.T) {
	t.Parallel()
	c, path := followed(t, object{"format": "cri"}, containerPiece("cri", "stdout", "a", false)+containerPiece("cri", "stderr", "b", true))
	c.awaitCount(1)
	c.stop()
	appendTo(t, path, containerPiece("cri", "stdout", "c", true))
	c.start()
	if got := messagesOf(t, c.awaitCount(2).records); !slices.Equal(got, []string{"b", "ac"}) {
		t.Errorf("got %q", got)
	}
}

func TestALineThatAContainerNeverEndsComesMarkedAsPartial(t *testing.T) {
	t.Parallel()
	c, _ := followed(t, object{"format": "docker", "quiet": "10ms"}, containerPiece("docker", "stdout", "bye", false))
	got := c.want(`{"time":"2026-03-01T10:00:00Z","stream":"stdout","message":"bye","partial":true}`)
	if !got.times[0].Equal(time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC)) {
		t.Errorf("its time is %v", got.times[0])
	}
}
