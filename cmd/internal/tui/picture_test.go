//go:build unix && picture

package tui_test

import (
	"fmt"
	"html"
	"strings"
	"testing"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/vt"

	"github.com/edgectl/edgectl/internal/testkit/testfleet"
)

const columns, rows, cellWidth, cellHeight, margin = 104, 22, 8, 18, 14

// TestPicture makes docs/tui.svg of the demo's own screens: go test -tags picture -run Picture ./cmd/internal/tui
func TestPicture(t *testing.T) {
	x := start(t, nil, "demo")
	x.Resize(columns, rows)
	x.See(`depot-1 +online ! .* [▁-█]{8} +\d+% +[▁-█]{8}`)
	x.Press("j", "j", " ", " ", " ")
	x.See("3 marked")
	screens := []string{x.picture()}

	x.Press(esc, "/online", enter, "a", esc, "s")
	x.See("change-price")
	x.Press(enter, "tea", tab, "2.50", enter, "y")
	x.See(`[5-9] ok.* running`)
	screens = append(screens, x.picture())

	x.Press("1", "t")
	x.See(`of [2-9]\d\d`)
	screens = append(screens, x.picture())

	x.upgradeTo(0, clearLine, "1,40%,100%")
	x.See(`wave 3 .* probation`)
	screens = append(screens, x.picture())

	svg := fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace" font-size="13.3" xml:space="preserve">
<title>The edgectl TUI: the fleet, a send, a tail and a rollout</title>
<style>g{opacity:0;animation:turn 16s step-end infinite}g:first-of-type{opacity:1}text{white-space:pre}@keyframes turn{0%%{opacity:1}25%%,to{opacity:0}}</style>
<rect width="100%%" height="100%%" rx="8" fill="%s"/>
`, columns*cellWidth+2*margin, rows*cellHeight+2*margin, background)
	for i, screen := range screens {
		svg += fmt.Sprintf("<g style=\"animation-delay:%ds\">\n%s</g>\n", 4*i, screen)
	}
	testfleet.Write(t, "../../../docs/tui.svg", svg+"</svg>\n")
}

const background, foreground = "#14171f", "#d5d9e3"

func (x *terminal) picture() (svg string) {
	x.Inspect(func(screen *vt.Emulator) { svg = pictureOf(screen) })
	return svg
}

func pictureOf(screen *vt.Emulator) string {
	var svg strings.Builder
	for y := range rows {
		for from, to := 0, 0; from < columns; from = to {
			first, text := screen.CellAt(from, y), ""
			for ; to < columns && screen.CellAt(to, y).Style.Equal(&first.Style); to++ {
				text += screen.CellAt(to, y).Content
			}
			drawRun(&svg, margin+from*cellWidth, margin+y*cellHeight, []rune(text), first.Style)
		}
	}
	return svg.String()
}

func drawRun(svg *strings.Builder, left, top int, text []rune, style uv.Style) {
	colour, weight := foreground, ""
	if basic, ok := style.Fg.(ansi.BasicColor); ok {
		colour = []string{background, "#f07178", "#8fd18a", "#e8c468", "#7aa5f7", "#c792ea", "#62cfdc", foreground}[basic%8]
	} else if style.Attrs&uv.AttrFaint != 0 {
		colour = "#7d8496"
	}
	if style.Attrs&uv.AttrBold != 0 {
		weight = ` font-weight="bold"`
	}
	box := func(x, y, width, height int) {
		fmt.Fprintf(svg, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`, x, y, width, height, colour)
	}
	if style.Attrs&uv.AttrReverse != 0 {
		box(left, top, len(text)*cellWidth, cellHeight)
		colour = background
	}
	for i, r := range text {
		if r >= '▁' && r <= '█' { // fonts differ most in these
			height := 2 * int(r-'▁'+1)
			box(left+i*cellWidth, top+cellHeight-1-height, cellWidth, height)
			text[i] = ' '
		}
	}
	if shown := strings.TrimRight(string(text), " "); shown != "" {
		fmt.Fprintf(svg, "<text x=\"%d\" y=\"%d\" textLength=\"%d\" fill=\"%s\"%s>%s</text>\n",
			left, top+13, len([]rune(shown))*cellWidth, colour, weight, html.EscapeString(shown))
	}
}
