package mask_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/internal/data/mask"
)

func everything(patterns ...string) *mask.Masker {
	m := &mask.Masker{Card: true, Email: true, IP: true}
	for _, pattern := range patterns {
		m.Patterns = append(m.Patterns, regexp.MustCompile(pattern))
	}
	return m
}

var hidden = map[string]string{
	"4111111111111111":                                   "[card]",
	"pay 4111 1111 1111 1111 now":                        "pay [card] now",
	"4111-1111-1111-1111,3782 822463 10005":              "[card],[card]",
	"4111 - 1111 - 1111 - 1111":                          "[card]",
	"4111\u00a01111\u20131111\u202f1111":                 "[card]",
	"order 1234 4111111111111111 12 27":                  "order 1234 [card] 12 27",
	"4111111111111111 5500000000000004":                  "[card] [card]",
	"card4111111111111111x":                              "card[card]x",
	"?c=4111+1111+1111+1111&d=4111%201111%201111%201111": "?c=[card]&d=[card]",
	"%204111111111111111":                                "%20[card]",
	"100%4111111111111111":                               "100%[card]",
	"%34111111111111111":                                 "[card]",
	"4222222222222 6011000990139424":                     "[card] [card]",
	"4111111111111111.0":                                 "[card].0",
	"10.0.0.1.4111111111111111":                          "[ip].[card]",
	"to <Anna.B+x@mail.example.co.uk>.":                  "to <[email]>.",
	"'o'brien@example.com'":                              "'[email]'",
	`"john doe"@example.com`:                             "[email]",
	"jörg@müller.de":                                     "[email]",
	"j\xf6rg@m\xfcller.de":                               "[email]",
	"/u?mail=a%2Bb%40example%2Ecom&x=1":                  "/u?mail=[email]&x=1",
	"next=%252Fu%253Fm%253Danna%2540example.com":         "next=%252Fu%253Fm%253D[email]",
	`{"m":"anna\u0040example.com"`:                       `{"m":"[email]"`,
	`anna\\u0040example.com anna\x40example.com`:         "[email] [email]",
	"anna&#64;example.com anna&commat;example.com":       "[email] [email]",
	"a\x00@\x00b\x00.\x00d\x00e\x00":                     "[email]",
	"from 203.0.113.7:443, 010.000.000.001.":             "from [ip]:443, [ip].",
	"host/10.1.2.3 10.0.0.1-10.0.0.9 10%2E0%2e0.1":       "host/[ip] [ip]-[ip] [ip]",
	"10.0.0.1.443":                                       "[ip].443",
	"[2001:db8::1]:443 ::1 fe80::1%eth0":                 "[[ip]]:443 [ip] [ip]%eth0",
	"source:2001:db8:0:0:0:0:0:1: refused":               "source:[ip]: refused",
	"::ffff:10.0.0.1 2001:DB8:: x2001:db8::7":            "[ip] [ip] x[ip]",
	`{"token": "abc","a":{"token":12`:                    `{"token": "[masked]","a":{"token":[masked]`,
	"a#0124111111111111111#011203.0.113.7":               "a#012[card]#011[ip]",
	`4111#0111111#0111111#0111111 \0124111111111111111`:  `[card] \012[card]`,
	"order #4111111111111111":                            "order #[card]",
	"4111 1111\r\n 1111 1111":                            "[card]",
	"4111.1111.1111.1111 3782_822463_10005.pdf":          "[card] [card].pdf",
	"2001%3Adb8%3A%3A1":                                  "[ip]",
	"a token=abc1 b token%3Dabc1":                        "a [masked] b [masked]",
	strings.Repeat("x ", 5000) + "anna@example.com":      strings.Repeat("x ", 5000) + "[email]",
}

func TestASecretIsHiddenHoweverItIsSpelled(t *testing.T) {
	m := everything(`token=\w+`)
	for text, want := range hidden {
		if got := m.Text(text); got != want {
			t.Errorf("%.80q became %.80q", text, got)
		}
	}
}

func TestWhatOnlyLooksLikeASecretStays(t *testing.T) {
	m := everything()
	for _, text := range []string{
		"order 4111111111111112", "1799069490006", "20270104132108", "94111111111111111110", "0.4111111111111111", "200 512 4111 11 1111 111111",
		"2027-01-04 13:21:30.123456", "04/Jan/2027:13:21:30 +0000", "a4111111111111111fabcdef01234567", "41111111-1111-1111-a111-111111111111",
		"4111.111111111111", "411111111111.1111", "4111.1111 1111.1111", "#012 #u0040 #-",
		"logo@2x.png", "react@18.2.0", "getty@tty1.service", "root@localhost", "@anna.b", "100% a&b; c\\d",
		"1.2.3", "1.3.6.1.4.1.9", "300.1.2.3", "Chrome/120.0.0.0 Safari/537.36",
		"std::vector Foo::bar Base64::encode a :: b", "00:1a:2b:3c:4d:5e", "16:27:ac:a5:76:28:2d:36:63:1b:56:4d:eb:df:a6:48",
	} {
		if got := m.Text(text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestARecordIsMaskedAtAnyDepth(t *testing.T) {
	m := everything(`token=\w+`, `^\d{9}$`)
	for record, want := range map[string]string{
		`{"a":[{"b":["x anna\u0040example.com\n\"y\""]}],"n":1.10}`: `{"a":[{"b":["x [email]\n\"y\""]}],"n":1.10}`,
		`{"a@example.com":1,"b@example.com":{"10.0.0.1":true}}`:     `{"[email]":1,"[email]_2":{"[ip]_3":true}}`,
		`{"a":4111111111111111,"b":[4.111111111111111e15,1e2]}`:     `{"a":"[card]","b":["[card]",1e2]}`,
		`{"a":"{\"m\":\"\\nanna\\u0040example.com\"}"}`:             `{"a":"{\"m\":\"\\n[email]\"}"}`,
		`{"t\u006fken":["a\u0062","c\u0064",null,"e"],"b":["f"]}`:   `{"t\u006fken":["[masked]","[masked]",null,"[masked]"],"b":["f"]}`,
		`{"token":"abc","tokens":"abc","id":123456789}`:             `{"token":"[masked]","tokens":"abc","id":"[masked]"}`,
	} {
		if got := string(m.AppendRecord(nil, []byte(record))); got != want {
			t.Errorf("%s became %s", record, got)
		}
	}
}

const accessLine = `{"remote_addr":"203.0.113.7","time_local":"04/Jan/2027:13:21:30 +0000","method":"GET","path":"/orders/1234567?q=a%20b&page=2",` +
	`"protocol":"HTTP/1.1","status":200,"bytes":5120,"referer":"https://shop.example.com/cart",` +
	`"user_agent":"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0.0.0 Safari/537.36"}`

func TestMaskingTakesNoMemory(t *testing.T) {
	m, room := everything(), make([]byte, 0, 1000)
	for record, changes := range map[string]bool{accessLine: true, strings.Replace(accessLine, "203.0.113.7", `a \"b\"`, 1): false} {
		data := []byte(record)
		allocations := testing.AllocsPerRun(10, func() { room = m.AppendRecord(room[:0], data) })
		if allocations > 0 || len(room) > 0 != changes {
			t.Errorf("%v allocations gave %s", allocations, room)
		}
	}
}

func BenchmarkAccessLine(b *testing.B) {
	m, record := everything(), []byte(accessLine)
	var out []byte
	b.SetBytes(int64(len(record)))
	for b.Loop() {
		out = m.AppendRecord(out[:0], record)
	}
}

// FuzzMask holds that a record stays one, and that secrets are found whatever stands around them.
func FuzzMask(f *testing.F) {
	for text := range hidden {
		f.Add(text[:min(len(text), 100)], accessLine)
	}
	secrets := []string{"4111111111111111", "5500-0000-0000-0004", "zoe@example.org", "zoe%40example.org", "198.51.100.23", "2001:db8::77", "token=s3cret"}
	m := everything(`token=\w+`)
	f.Fuzz(func(t *testing.T, before, after string) {
		for _, secret := range secrets {
			text := before + "; " + secret + " ;" + after
			record := append(format.AppendText([]byte(`{"a":`), []byte(text)), '}')
			masked := m.AppendRecord(nil, record)
			had := strings.Count(text, secret)
			if !json.Valid(masked) || strings.Count(string(masked), secret) >= had || strings.Count(m.Text(text), secret) >= had {
				t.Fatalf("%q became %s and %q", text, masked, m.Text(text))
			}
		}
		if record, err := format.Check([]byte(after)); err == nil {
			if masked := m.AppendRecord(nil, record); len(masked) > 0 && !json.Valid(masked) {
				t.Fatalf("%s became %s", record, masked)
			}
		}
	})
}
