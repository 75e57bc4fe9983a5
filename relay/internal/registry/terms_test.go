package registry

import (
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
)

func TestSignInsThatHaveEndedTakeBoundedRoom(t *testing.T) {
	o := open(t)
	must(o.MapGroup(o.admin, &GrantInput[fleet.Grant]{Body: fleet.Grant{Name: "ops", Role: fleet.RoleViewer}}))
	ages := map[string]time.Duration{"recent": 30 * 24 * time.Hour, "gone": twoYears, "revoked": twoYears}
	for name, age := range ages {
		for range maxKeys + 2 {
			must(o.SignIn(&Account{Subject: name, Name: name, Groups: []string{"ops"}}, identity.NewKey().Fingerprint(), ""))
		}
		m := o.memberRow(name + "@sso").Value.clone()
		for i := range m.Keys {
			key := &m.Keys[i]
			key.Since, key.Until = key.Since.Add(-age), key.Until.Add(-age)
		}
		must(o.saveMember(m))
		must(0, o.followClock(m.Name))
	}
	must(o.revokeAccess(o.admin, "revoked@sso"))
	must(0, o.forgetExpired())
	o.stop()
	o.start()

	if !o.IsMember("recent@sso") || o.memberRow("gone@sso").Value != nil || o.memberRow("revoked@sso").Value == nil {
		t.Errorf("the identities are %+v", o.identities())
	}
	if len(o.callers) != 2*maxKeys || len(o.expiring) != 0 {
		t.Errorf("two people have %d keys, and %d are watched for their end", len(o.callers), len(o.expiring))
	}
}
