package botlog

import (
	"log/slog"
	"strings"
	"testing"
)

func FuzzRedactKeepsWhoAskedAndHidesWhatTheyAsked(f *testing.F) {
	f.Add("curl -H 'Authorization: Bearer ", "'", 0)
	f.Add("a\"\nb ", " by=x\r\n", 90)
	f.Fuzz(func(t *testing.T, before, after string, from int) {
		const secret = "s3cr3t"
		if strings.Contains(before, "time=") {
			t.Skip("a piece that starts as a line does is taken for one")
		}
		var text strings.Builder
		log := slog.New(slog.NewTextHandler(&text, nil))
		asked := before + secret + after
		log.Warn("run refused", "action", "exec", "by", "ada", "args", asked, "reason", asked)
		log.Info("tail started", "by", "ada", "path", asked)
		log.Info("linked", "transport", "h2")
		whole := text.String()

		got := Redact(whole)
		for _, kept := range []string{"action=exec by=ada args=(hidden)\n", "by=ada path=(hidden)\n", "msg=linked transport=h2\n"} {
			if !strings.Contains(got, kept) {
				t.Errorf("%q is not in %q", kept, got)
			}
		}
		if piece := Redact(whole[min(max(from, 0), len(whole)):]); !strings.Contains(after, "time=") && strings.Contains(got+piece, secret) {
			t.Errorf("the secret is in %q", got+piece)
		}
	})
}
