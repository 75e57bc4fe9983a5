package cluster_test

import (
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/identity"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testoidc"
	"github.com/edgectl/edgectl/relay"
)

func TestASignInThroughAFrontAndAnAccessKeyOutliveTheLead(t *testing.T) {
	provider, ctx := testoidc.Start(t), t.Context()
	provider.SetUser(testoidc.User("ana", "ops"))
	w := start(t, 2, func(f *tf.Fleet) { f.Config.OIDC = relay.OIDC{Issuer: provider.URL, Client: testoidc.Client} })
	lead, fronts := w.roles()
	mapped := eventually(w, "a mapping", func() (*fleet.SSOChange, error) {
		return w.MapGroup(ctx, fleet.Grant{Name: "ops", Role: fleet.RoleOperator}, client.Consent{})
	})
	token, err := identity.ParseToken(mapped.Token)
	tf.Check(t, err)
	token.Relay = addressesOf(fronts)
	ana := eventually(w, "a sign-in", func() (*client.Client, error) {
		how := client.SignInOptions{Token: token.Encode(), Prompt: func(link, _ string) { testoidc.Browse(link) }}
		c, _, err := client.SignIn(ctx, how, client.Options{Config: t.TempDir()})
		return c, err
	})
	defer ana.Close()
	key := eventually(w, "a key", func() (*fleet.Key, error) {
		_, _ = w.RevokeAccess(ctx, "ci") // in case an answer was lost
		return w.NewKeyWithin(ctx, fleet.KeyRequest{Grant: fleet.Grant{Name: "ci", Role: fleet.RoleViewer}, CLI: true}, client.Consent{})
	})
	ci, err := client.Open(client.Options{AccessKey: key.Key})
	tf.Check(t, err)
	defer ci.Close()

	lead.stop()
	for name, c := range map[string]*client.Client{"ana@example.com": ana, "ci": ci} {
		if who := eventually(w, "the next lead", func() (*fleet.Whoami, error) { return c.Whoami(ctx) }); who.Name != name {
			t.Errorf("%s is taken for %+v", name, who)
		}
	}
}
