package host

import (
	"crypto/sha256"
	"encoding/hex"
	"log/slog"
	"os"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/damage"
	"github.com/edgectl/edgectl/internal/wire"
)

func TestAHarmedDocumentIsNeverUsed(t *testing.T) {
	const text = `{"limit": 100, "more": "words that make the value most of its file, so that most harm falls on it"}`
	sum := sha256.Sum256([]byte(text))
	for number := range uint64(100) {
		dir, harm, random := t.TempDir(), damage.Harms[number%4], damage.Random(number)
		start := func() *Document { return (&Host{Dir: dir, Log: slog.New(slog.DiscardHandler)}).Document("rules") }
		d := start()
		d.host.Receive(&wire.Document{Name: "rules", Revision: hex.EncodeToString(sum[:12]), Data: []byte(text)})
		if err := harm.Do(d.path(), random); err != nil {
			t.Fatal(err)
		}
		if data, _ := start().Value(); string(data) != text {
			t.Fatalf("after a %s, with a copy, it is %q", harm, data)
		}

		if err := os.Remove(d.path() + copySuffix); err != nil {
			t.Fatal(err)
		}
		d = start()
		data, _ := d.Value()
		if d.Known() && string(data) != text || !d.Known() && harm != damage.Delete && len(d.host.Warnings()) == 0 {
			t.Fatalf("after a %s, with no copy, it is %q, and the warnings are %q", harm, data, d.host.Warnings())
		}
	}
}
