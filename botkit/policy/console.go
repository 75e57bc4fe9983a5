package policy

import (
	"regexp"
	"runtime"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

const maxAccounts = 100

// accountName admits a directory's accounts too, such as CORP\ada and ada@corp.example, and Windows' names with spaces.
var accountName = regexp.MustCompile(`^[\pL\pN_]([\pL\pM\pN_.@\\ -]*[\pL\pM\pN_.$-])?$`)

// ConsoleAccount returns the account of allow.console that was asked for, as the owner spells it. "" asks for the first.
func (p *Policy) ConsoleAccount(asked string) (account string, err error) {
	for _, listed := range p.console {
		if asked == "" || sameAccount(listed.Text(), asked) {
			return listed.Text(), nil
		}
	}
	if asked == "" {
		return "", p.refuse("a console", p.outline.allowing("console", "ACCOUNT"))
	}
	item := "ACCOUNT"
	if checkAccount(asked, asked) == nil {
		item = listItem(asked)
	}
	return "", p.refuse("a console as "+shown(asked), p.outline.allowing("console", item))
}

func sameAccount(a, b string) bool {
	return a == b || runtime.GOOS == "windows" && strings.EqualFold(a, b)
}

// accounts does not look them up: an account may be made later, or its directory be out of reach.
func (r *reader) accounts(n *yaml.Node) (accounts []yamlfile.Value) {
	r.Items(n, func(n *yaml.Node) {
		v := r.value(n, "an account of allow.console")
		r.Fail(n, checkAccount(v.Text(), v.String()))
		accounts = append(accounts, v)
		if len(accounts) > maxAccounts {
			r.Fail(n, fleet.Invalid("allow.console has more than the limit of %d accounts", maxAccounts).WithHint("list only those that operators need"))
		}
	})
	return accounts
}

// checkAccount refuses what cannot be an account's name. written is how to show it, with no variable filled in.
func checkAccount(name, written string) error {
	problem := fleet.Invalid("%q in allow.console is not the name of an account", fleet.Clip(written, 80))
	switch strings.ToLower(name) {
	case "true", "yes", "on", "false", "no", "off", "null":
		return problem.WithHint("list the accounts, as in `console: [root]`, or write `console: []` for none")
	}
	hasSpace := strings.Contains(name, " ") && runtime.GOOS != "windows"
	if !accountName.MatchString(name) || hasSpace || len(name) > fleet.MaxAccount {
		return problem.WithHint("write each name out, as in `console: [root, till]`")
	}
	if strings.Trim(name, "0123456789") == "" {
		return problem.WithHint("write its name, not its number")
	}
	return nil
}
