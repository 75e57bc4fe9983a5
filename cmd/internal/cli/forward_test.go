package cli

import (
	"fmt"
	"strings"
	"testing"
)

func TestAForwardsAddressIsReadOrExplained(t *testing.T) {
	for text, want := range map[string]string{
		"127.0.0.1:80":              "{0 127.0.0.1:80}",
		"8080:printer.lan:631":      "{8080 printer.lan:631}",
		"2222:[::1]:22":             "{2222 [::1]:22}",
		"[::1]:ssh":                 "{0 [::1]:ssh}",
		"8080":                      "write 127.0.0.1:8080",
		":8080":                     "write 127.0.0.1:8080",
		"8080:80":                   "write 8080:127.0.0.1:80",
		"0.0.0.0:8080:localhost:80": "only on loopback; write 8080:localhost:80",
		"70000:localhost:80":        "not from 1 to 65535",
		"http://localhost:80":       "is not [LOCAL:]HOST:PORT",
		"localhost":                 "is not [LOCAL:]HOST:PORT",
		"::1:22":                    "is not [LOCAL:]HOST:PORT",
	} {
		route, err := parseForward(text)
		got := fmt.Sprint(route)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s gave %s, want %s", text, got, want)
		}
	}
}

func FuzzAForwardKeepsTheAddressAsItWasTyped(f *testing.F) {
	f.Add("8080:[::1]:22")
	f.Fuzz(func(t *testing.T, text string) {
		route, err := parseForward(text)
		if err == nil && (!strings.HasSuffix(text, route.to) || route.localPort > 65535) {
			t.Errorf("%q gave %v", text, route)
		}
	})
}
