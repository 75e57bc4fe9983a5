package identity

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/internal/wire"
)

func sampleAccessKey() *AccessKey {
	token := sampleToken(false)
	return NewAccessKey("ci", token.Relay, token.CA)
}

func TestAnAccessKeyIsTheSameOrRefusedWithoutBeingQuoted(t *testing.T) {
	key := sampleAccessKey().Encode()
	for _, text := range []string{key, " " + key + "\r\n", `"` + key + `"`, "'" + key + "'", "\ufeff" + strings.ToUpper(key), key[:64] + "\n  " + key[64:]} {
		if p, err := ParseAccessKey(text); err != nil || p.Bearer != key || p.Name != "ci" {
			t.Errorf("%q gives %+v, %v", text, p, err)
		}
	}
	damaged := []string{key + key, "KEY=" + key, NewBearerKey(), sampleToken(true).Encode()}
	for at := range len(key) {
		damaged = append(damaged, key[:at], key[at+1:], key[:at]+"7"+key[at+1:])
	}
	for _, text := range damaged {
		p, err := ParseAccessKey(text)
		if err == nil && p.Bearer != key {
			t.Errorf("%q gives another key", text)
		}
		if err != nil && (!strings.Contains(err.Error(), AccessKeyVariable) || len(text) > 30 && strings.Contains(err.Error(), text[len(text)-12:])) {
			t.Errorf("%q gives the error %q", text, err)
		}
	}
}

func FuzzParseAccessKey(f *testing.F) {
	f.Add(sampleAccessKey().Encode(), wire.Marshal(sampleAccessKey()))
	f.Fuzz(func(t *testing.T, text string, body []byte) {
		summed := accessKeyPrefix + tokenEncoding.EncodeToString(binary.BigEndian.AppendUint32(slices.Clone(body), crc32.ChecksumIEEE(body)))
		for _, text := range []string{text, summed} {
			p, err := ParseAccessKey(text)
			if err != nil {
				continue
			}
			if again, err := ParseAccessKey(p.Bearer); err != nil || again.Bearer != p.Bearer {
				t.Fatalf("%+v reads back as %+v, %v", p, again, err)
			}
		}
	})
}
