package trying_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/internal/data/trying"
)

func TestEachLineOfASampleIsStoredOrExplained(t *testing.T) {
	const fleetFile = `collectors: {web: {bots: all, stream: web, file: {path: /a, format: combined}, where: "status != 204", mask: [email]}}`
	line := func(status int) string {
		return fmt.Sprintf(`::1 - - [01/Mar/2026:10:00:00 +0100] "GET /?m=anna%%40example.com HTTP/1.1" %d 12 "-" "curl"`, status)
	}
	lines := []string{line(200), "", line(204), "anna@example.com", ""}
	for _, sample := range []string{strings.Join(lines, "\n"), "\ufeff" + strings.Join(lines, "\r\n")} {
		c, err := trying.Load("fleet.yaml", fleetFile, "web", connector.Kinds{file.Kind()}, nil)
		if err != nil {
			t.Fatal(err)
		}
		result, err := c.Try(t.Context(), []byte(sample))
		if err != nil {
			t.Fatal(err)
		}
		if len(result.Records) != 1 || !strings.Contains(string(result.Records[0].Data), `"/?m=[email]"`) || result.Records[0].Time.UTC().Hour() != 9 {
			t.Errorf("the records are %v", result.Records)
		}
		var notes []string
		for _, note := range result.Notes {
			notes = append(notes, fmt.Sprintf("%d %s %s %s", note.Line, note.Fate, note.Key, note.Text))
		}
		if want := []string{"3 dropped where ", "4 dead format a.a"}; !slices.Equal(notes, want) {
			t.Errorf("the notes are %q", notes)
		}
	}
}
