//go:build unix

package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testclock"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testoidc"
)

func TestAPersonSignsInAgainWithNoTokenOnceTheirSignInHasExpired(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	binary, clock, provider := testclock.Binary(t), testclock.New(t), testoidc.Start(t)
	admin, ana := t.TempDir(), t.TempDir()
	tf.Spawn(t, []string{clock.Env(), "EDGECTL_CONFIG=" + admin}, binary, "relay", "serve", "--data", t.TempDir(), "--listen", tf.FreeAddress(t),
		"--oidc-issuer", provider.URL, "--oidc-client", testoidc.Client)
	tf.AwaitAdmin(t, admin)
	find := func(printed, pattern string) string {
		t.Helper()
		t.Log(printed)
		found := regexp.MustCompile(pattern).FindString(printed)
		if found == "" {
			t.Fatalf("that has no %s", pattern)
		}
		return found
	}
	run := func(config, line string) string {
		cmd := exec.CommandContext(t.Context(), binary, strings.Fields(line)...)
		cmd.Env = append(os.Environ(), "EDGECTL_CONFIG="+config)
		printed, _ := cmd.CombinedOutput()
		return string(printed)
	}
	signIn := func(flags ...string) string {
		login := tf.Spawn(t, []string{"EDGECTL_CONFIG=" + ana}, append([]string{binary, "login", "--sso"}, flags...)...)
		link := regexp.MustCompile(`(http://\S+)\n`)
		tf.Await(t, "the link", func() bool { return link.MatchString(login.Printed()) })
		testoidc.Browse(link.FindStringSubmatch(login.Printed())[1])
		_ = login.Wait()
		return login.Printed()
	}
	user := testoidc.User("ana", "support", "staff")
	user["exp"] = clock.Now().Add(testclock.Year).Unix()
	provider.SetUser(user)

	find(run(admin, "access sso staff --role viewer"), "login --sso")
	token := find(run(admin, "access sso support --role operator --bots region=eu"), `edgectl_sso_\w+`)
	find(run(ana, "login --token "+token), "give it to `edgectl login --sso`")
	find(run(ana, "login --sso"), "no token was given")
	find(signIn("--token", token), `Logged in as ana@example.com \(operator of region=eu\)`)
	find(run(admin, "access"), `ana@example.com +operator +sso +region=eu .* support +in 1[12]h`)

	clock.Set(testclock.Day)
	find(run(ana, "bots"), "(?s)the sign-in of ana@example.com expired at .*sign in again with `edgectl login --sso`")
	find(signIn("--device", "--group", "staff"), `Logged in as ana@example.com \(viewer\). The current context is default`)
	find(run(admin, "access sso remove staff"), "no longer has access")
	find(run(admin, "access sso"), `(?s)support +operator +region=eu .*`+token)
	find(run(admin, "access revoke ana@example.com"), "Revoked")
	find(signIn(), "ana@example.com has been revoked")
	find(run(admin, "access sso readmit ana@example.com"), "can sign in again")
	find(run(admin, "audit --by ana@example.com"), "(?s)sso.signed-in.*refused.*sso.signed-in")
}
