package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

const allowExec = "allow: {exec: true}\n"

// runs is the trial of a whole process, which must succeed and print want count times.
func (b *bench) runs(env []string, want string, count int, argv ...string) trial {
	return timed(func() error {
		out, err := b.output(env, argv...)
		if err == nil && want != "" && strings.Count(out, want) != count {
			err = fmt.Errorf("%s did not print %q %d times: %s", argv[0], want, count, out)
		}
		return err
	})
}

// commandLine times `edgectl send` as a whole process, on one bot and on twenty.
func commandLine(b *bench) error {
	const many = 20
	r, err := b.startRelay("")
	if err != nil {
		return err
	}
	if _, err := r.addBots(botSpec{prefix: "b", count: many, policy: allowExec}); err != nil {
		return err
	}
	s, err := b.startSSH()
	if err != nil {
		return err
	}
	got, err := alternate(sized(b, 41, 11), b.runs(r.env, "", 0, b.edgectl, "send", "b0", "exec", "--", "true"), b.runs(nil, "", 0, s.argv("true")...))
	if err != nil {
		return err
	}
	b.less(row{Name: "cli/bots=1", Unit: "ms", Ours: got[0], Peer: got[1], PeerName: "a fresh ssh", Target: 5})

	env, err := s.ansibleEnv(many)
	if err != nil {
		return err
	}
	ansible := b.runs(env, "rc=0", many, "ansible", "all", "-m", "command", "-a", "true")
	if _, err := ansible(); err != nil {
		return err
	}
	ours := b.runs(r.env, `"exit_code": 0`, many, b.edgectl, "send", "all", "exec", "--yes", "-o", "json", "--", "true")
	if got, err = alternate(sized(b, 7, 3), ours, ansible); err != nil {
		return err
	}
	b.less(row{Name: "cli/bots=20", Unit: "ms", Ours: got[0], Peer: got[1], PeerName: "Ansible, pipelined and warm", Target: 20})
	return nil
}

// callers times one read-only action through each way in, small and large, beside curl's bare request to the same relay.
func callers(b *bench) error {
	r, err := b.startRelay("")
	if err != nil {
		return err
	}
	if _, err := r.addBots(botSpec{prefix: "b", count: 1}); err != nil {
		return err
	}
	key, err := r.NewKey(b.ctx, fleet.Grant{Name: "curl", Role: fleet.RoleViewer})
	if err != nil {
		return err
	}
	curl := func(path string, more ...string) []string {
		return append([]string{"curl", "-sSf", "--noproxy", "*", "--cacert", filepath.Join(r.data, "ca.pem"),
			"-H", "Authorization: Bearer " + key.Key, "https://" + r.address + path}, more...)
	}
	for _, size := range []int{100, 100_000} {
		data := strings.Repeat("x", size)
		args, _ := fleet.NewArgs(map[string]string{"data": data}) // strings always encode
		got, err := alternate(sized(b, 51, 15),
			b.runs(nil, "ok", 1, curl("/healthz")...),
			b.runs(nil, `"`+data+`"`, 1, curl("/v1/bots/b0/actions/ping", "-d", string(args.JSON()))...),
			b.runs(r.env, data, 1, b.edgectl, "send", "b0", "ping", "data="+data),
			timed(func() error {
				run, err := r.Send(b.ctx, client.Request{Target: "b0", Action: "ping", Args: args})
				if err != nil {
					return err
				}
				return checkEcho(run.Results[0].Output, args.JSON())
			}))
		if err != nil {
			return err
		}
		for i, way := range []string{"curl", "cli", "go"} {
			b.less(row{Name: fmt.Sprintf("callers/%s/bytes=%d", way, size), Unit: "ms", Ours: got[i+1], Peer: got[0], PeerName: "curl of /healthz"})
		}
	}
	return nil
}
