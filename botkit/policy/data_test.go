//go:build unix

package policy

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
)

func TestOnlyListedAddressesAreAllowed(t *testing.T) {
	p := valid(t, "allow:\n  connect: [DB.internal:5432, '[0:0::1]:80']\n  listen: 127.0.0.1:8125\n", "")
	must(t, p.AdmitConnect("db.INTERNAL:5432"))
	must(t, p.AdmitConnect("[::1]:80"))
	must(t, p.AdmitListen("127.0.0.1:8125"))
	wantError(t, p.AdmitConnect("db.internal:22"), "add `\"db.internal:22\"` to the list `connect:")
	wantError(t, p.AdmitConnect("127.0.0.1:8125"), "does not allow")
	wantError(t, p.AdmitListen(":8125"), "add `\":8125\"` to the list `listen:")
}

func TestAPasswordInAVariableMayHoldAnySign(t *testing.T) {
	const password = `p@ss/w#rd?:%41 é`
	p := valid(t, "connections:\n  erp: {url: 'postgres://me:${P}@${H}/erp'}\n  whole: {url: '${U}', write: yes, headers: {A: 'Bearer ${H}'}}\n",
		"P="+password+"\nH=db:5433\nU=https://me:x@db/\n")
	c, _ := p.Connection("erp")
	u, err := url.Parse(c.URL)
	must(t, err)
	if got, _ := u.User.Password(); got != password || u.Host != "db:5433" || c.Write {
		t.Errorf("got %s", c.URL)
	}
	if shown := fmt.Sprintf("%v %+v %#v", p, c, c); strings.Contains(shown, "5433") {
		t.Errorf("printing shows %s", shown)
	}
	c, _ = p.Connection("whole")
	if c.URL != "https://me:x@db/" || !c.Write || c.Headers["A"] != "Bearer db:5433" {
		t.Errorf("got %s with %v", c.URL, c.Headers)
	}
}

func TestTheSpoolHasASize(t *testing.T) {
	for yaml, want := range map[string]int64{"": 1 << 30, "spool: {max: 2GiB}": 2 << 30, "spool: {max: 1.5 mb}": 1_500_000} {
		if got := valid(t, yaml, "").SpoolMax(); got != want {
			t.Errorf("%q gives %d", yaml, got)
		}
	}
}

func TestABadDataKeyIsNamedWithItsLine(t *testing.T) {
	for yaml, want := range map[string]string{
		"allow:\n  connect: [db.internal]":    ":2: \"db.internal\" in allow.connect is not a host and port",
		"allow:\n  connect: ['*.corp:443']":   "not a host and port",
		"spool:\n  max: 100":                  ":2: spool.max cannot be",
		"spool:\n  max: 1,5GiB":               "spool.max cannot be",
		"connections:\n  erp: {write: true}":  ":2: the connection \"erp\" has no url",
		"connections:\n  erp: {uri: x}":       "did you mean url?",
		"connections:\n  erp: {url: db:5432}": "the url is not valid",
	} {
		_, err := load(t, yaml, "")
		wantError(t, err, want)
	}
}
