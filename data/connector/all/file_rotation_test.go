package all_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/testkit/testlogs"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// stepped is a file collector that reads only when it is told to.
type stepped struct {
	collector
	source pipe.Source
}

func newStepped(t testing.TB, spec object) *stepped {
	c := &stepped{collector: collector{t: t, kind: "file", spec: spec, env: connector.Machine{}}}
	t.Cleanup(c.halt)
	c.step()
	return c
}

// step starts the collector if it is stopped, and stores one batch if one is ready.
func (c *stepped) step() bool {
	if c.source == nil {
		var err error
		c.source, err = c.open(c.t.Context(), c.position)
		must(c.t, err)
	}
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	b, _ := c.source.Read(ended)
	if b != nil {
		must(c.t, c.Write(c.t.Context(), b))
	}
	return b != nil
}

func (c *stepped) drain() {
	for c.step() {
	}
}

func (c *stepped) halt() {
	if c.source != nil {
		must(c.t, c.source.Close())
	}
	c.source = nil
}

var numbered = regexp.MustCompile(`#([0-9]+) x*;`)

// The records are "#7 xxx;". With several lines, each is followed by "\n at 7".
func TestLogrotateLosesNoLineThatIsStillOnTheDisk(t *testing.T) {
	testnet.Need(t, "logrotate")
	t.Parallel()
	property.Check(t, func(r *rapid.T) {
		log := testlogs.New(t, r, testlogs.RandomOptions(t, r)...)
		defer log.Close()
		path := filepath.Join(filepath.Dir(log.Path), rapid.SampledFrom([]string{"app.log", "*.log", "app*"}).Draw(r, "pattern"))
		if rapid.IntRange(0, 3).Draw(r, "link") == 3 {
			path = filepath.Join(t.TempDir(), "linked.log")
			must(t, os.Symlink(log.Path, path))
		}
		spec := object{"path": path, "quiet": "1h"}
		multiline := rapid.Bool().Draw(r, "multiline")
		if multiline {
			spec["multiline"] = "^#"
		}
		var written []string
		unwritten := ""
		write := func(size int, whole bool) {
			record := fmt.Sprintf("#%d %s;", len(written), strings.Repeat("x", size))
			if multiline {
				record += fmt.Sprint("\n at ", len(written))
			}
			written = append(written, record)
			text, cut := unwritten+record+"\n", len(unwritten+record)+1
			// Only a writer that knows nothing of a rotation can be in mid-line at one.
			if !whole && log.Has("copytruncate") {
				cut -= 2
			} else if !whole && multiline {
				cut = strings.LastIndex(text, " at ")
			}
			log.Write(text[:cut])
			unwritten = text[cut:]
		}
		begun := rapid.Bool().Draw(r, "written before the start")
		if begun {
			write(0, true)
		}
		c := newStepped(t, spec)
		defer c.halt()
		c.drain()

		// seen says that the collector has read some of the present file.
		rotations, seen := 0, begun
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 9), 5, 25).Draw(r, "steps") {
			switch step {
			case 0, 1, 2:
				write(rapid.SampledFrom([]int{0, 10, 3000, 5000, 270_000}).Draw(r, "size"), true)
			case 3:
				write(10, false)
			case 4, 5:
				// A running collector would look far more often than these rotations leave time for.
				if !seen && (!begun || !log.Has("rotate 100")) {
					c.halt()
				}
				log.Rotate()
				rotations, seen = rotations+1, false
				if !log.Has("copytruncate") {
					log.Close()
				}
			case 6:
				c.step()
			case 7:
				before := c.count
				c.drain()
				text, _ := os.ReadFile(log.Path)
				seen = seen || c.count > before && len(text) > 0
			case 8, 9:
				c.halt()
			}
		}
		write(0, true)
		log.Write("#\n") // a record of several lines ends where the next begins
		last := written[len(written)-1]
		var got []string
		for deadline := time.Now().Add(2 * time.Minute); !slices.Contains(got, last) && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			c.drain()
			got = got[:0]
			for _, record := range c.records {
				var fields struct{ Message string }
				must(t, json.Unmarshal([]byte(record), &fields))
				got = append(got, fields.Message)
			}
		}

		disk := log.OnDisk()
		fail := func(format string, args ...any) {
			r.Fatalf("%s\nread %.8q\ngaps %q\nfiles %q\nposition %s", fmt.Sprintf(format, args...), got, c.gaps, slices.Sorted(maps.Keys(disk)), c.position)
		}
		arrived, next := map[int]bool{}, 0
		for _, text := range got {
			n := slices.Index(written, text)
			switch {
			case n >= next:
				arrived[n], next = true, n+1
			case n >= 0:
				fail("record %d came again, or out of order", n)
			case text != "#" && len(c.gaps) == 0:
				fail("%.30q is no whole record", text)
			}
		}
		for _, text := range disk {
			for _, match := range numbered.FindAllStringSubmatch(text, -1) {
				if n, _ := strconv.Atoi(match[1]); !arrived[n] {
					fail("record %d is on the disk, but did not arrive", n)
				}
			}
		}
		if len(arrived) < len(written) && len(c.gaps) == 0 {
			fail("records were lost with no gap")
		}
		// Of a log that was empty and had no rotations, it cannot be known that none is missing.
		if log.Has("rotate 100") && begun && len(c.gaps) > 0 {
			fail("there is a gap, though all %d rotations were kept", rotations)
		}
	})
}

func TestARecordThatARotationInterruptsIsOneRecord(t *testing.T) {
	t.Parallel()
	for name, sample := range map[string]struct {
		spec  object
		mode  string
		files []string
		want  []string
	}{
		"lines":  {object{"multiline": `^\d`}, "create", []string{"1 a\n2 b\n at c\n", " at d\n", " at e\n3\n"}, []string{`{"message":"1 a"}`, `{"message":"2 b\n at c\n at d\n at e"}`}},
		"JSON":   {object{"format": "json"}, "create", []string{"{\"a\":1} {\n \"a\":\n", " 2\n}\n"}, []string{`{"a":1}`, `{"a":2}`}},
		"a row":  {object{"format": "csv"}, "copytruncate", []string{"a,b\n1,12", "50\n2,7\n"}, []string{`{"a":"1","b":"1250"}`, `{"a":"2","b":"7"}`}},
		"a head": {object{"format": "csv"}, "create", []string{"a,b\n1,x\n", "2,y\n", "c,d\n3,z\n"}, []string{`{"a":"1","b":"x"}`, `{"a":"2","b":"y"}`, `{"c":"3","d":"z"}`}},
		"no end": {object{"format": "csv"}, "copytruncate", []string{"a,b\n1,x", "a,b\n2,y\n"}, []string{`{"a":"1","b":"x"}`, `{"a":"2","b":"y"}`}},
	} {
		for _, compress := range []string{"compress", "nocompress"} {
			t.Run(name+"/"+compress, func(t *testing.T) {
				log := testlogs.New(t, t, sample.mode, compress, "rotate 9")
				sample.spec["path"], sample.spec["quiet"] = log.Path, "1h"
				log.Write(sample.files[0])
				c := newStepped(t, sample.spec)
				restart := func() {
					c.drain()
					c.halt()
					c.drain()
					c.halt()
				}
				for _, text := range sample.files[1:] {
					restart()
					log.Rotate()
					log.Close()
					restart()
					log.Write(text)
				}
				restart()
				if !slices.Equal(c.records, sample.want) || len(c.dead)+len(c.gaps) > 0 {
					t.Errorf("got %v, with dead letters %v and gaps %v", c.records, c.dead, c.gaps)
				}
			})
		}
	}
}

func TestTheLateRestOfALineThatWasTakenAsWholeIsAGap(t *testing.T) {
	t.Parallel()
	c, path := followed(t, object{"quiet": "10ms"}, "one\r\n5%\r100%\n12")
	c.want(`{"message":"one"}`, `{"message":"5%\u000d100%"}`, `{"message":"12"}`)
	appendTo(t, path, "50\n")
	c.awaitGap("its rest came later")
}
