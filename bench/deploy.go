package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Both sides render one file for each machine, and then "restart" its app, which copies that file to show what it was started with.
const (
	deployPolicy = `allow: {write: [/srv]}
commands:
  restart-app: {run: [cp, /srv/app.conf, /srv/running.conf]}
`
	deployFleetFile = `deployments:
  app:
    bots: all
    files: {/srv/app.conf: {template: app.conf.tmpl}}
    activate: restart-app
    waves: 100%
`
	deployPlaybook = `- hosts: all
  gather_facts: false
  tasks:
    - template: {src: app.conf.j2, dest: "{{ playbook_dir }}/{{ inventory_hostname }}/app.conf"}
      notify: restart
  handlers:
    - name: restart
      command: {cmd: cp app.conf running.conf, chdir: "{{ playbook_dir }}/{{ inventory_hostname }}"}
`
	// ownSrv starts a bot that sees a folder of its own as /srv. The bot's name is the last of its arguments.
	ownSrv = `for name; do :; done; mount --bind "$0/$name" /srv && exec "$@"`
)

// deploy times a changed template and a restart on twenty machines, as a whole process, beside Ansible.
func deploy(b *bench) error {
	const many = 20
	dir, err := b.folder("deploy")
	if err != nil {
		return err
	}
	var bots, hosts []string
	for i := range many {
		bots = append(bots, fmt.Sprint("b", i))
		hosts = append(hosts, fmt.Sprint("h", i+1))
		err = errors.Join(err, os.Mkdir(filepath.Join(dir, bots[i]), 0o755), os.Mkdir(filepath.Join(dir, hosts[i]), 0o755))
	}
	fleetFile, playbook := filepath.Join(dir, "fleet.yaml"), filepath.Join(dir, "playbook.yaml")
	err = errors.Join(err, os.WriteFile(fleetFile, []byte(deployFleetFile), 0o600), os.WriteFile(playbook, []byte(deployPlaybook), 0o600))
	if err != nil {
		return err
	}

	r, err := b.startRelay("")
	if err != nil {
		return err
	}
	program := []string{"unshare", "--map-root-user", "--mount", "sh", "-c", ownSrv, dir, b.edgectl, "bot", "run"}
	if _, err := r.addBots(botSpec{prefix: "b", count: many, policy: deployPolicy, program: program}); err != nil {
		return err
	}
	s, err := b.startSSH()
	if err != nil {
		return err
	}
	env, err := s.ansibleEnv(many)
	if err != nil {
		return err
	}

	ours := changedTemplate(filepath.Join(dir, "app.conf.tmpl"), "{{.Name}}", bots, b.runs(r.env, "", 0, b.edgectl, "apply", "-f", fleetFile, "--yes"))
	peer := changedTemplate(filepath.Join(dir, "app.conf.j2"), "{{ inventory_hostname }}", hosts, b.runs(env, "", 0, "ansible-playbook", playbook))
	// The first round opens Ansible's connections.
	if _, err := alternate(1, ours, peer); err != nil {
		return err
	}
	got, err := alternate(sized(b, 5, 1), ours, peer)
	if err != nil {
		return err
	}
	b.less(row{Name: "deploy/bots=20", Unit: "ms", Ours: got[0], Peer: got[1], PeerName: "Ansible, pipelined and warm", Target: 20})
	return nil
}

// changedTemplate is the trial of apply after a change to the template, in which name stands for each machine's.
// Every machine must then have been restarted with its own new file.
func changedTemplate(template, name string, machines []string, apply trial) trial {
	const text = "machine = %s\nround = %d\n"
	round := 0
	return func() (float64, error) {
		round++
		if err := os.WriteFile(template, fmt.Appendf(nil, text, name, round), 0o600); err != nil {
			return 0, err
		}
		took, err := apply()
		if err != nil {
			return 0, err
		}
		for _, machine := range machines {
			running, _ := os.ReadFile(filepath.Join(filepath.Dir(template), machine, "running.conf")) // none is wrong too
			if string(running) != fmt.Sprintf(text, machine, round) {
				return 0, fmt.Errorf("after round %d, %s runs with %q", round, machine, running)
			}
		}
		return took, nil
	}
}
