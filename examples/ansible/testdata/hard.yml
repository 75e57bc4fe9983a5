# Runs once with pipelining and cp, and once with neither. The bot and the test share the folder `work`.
- hosts: till-1
  gather_facts: false
  vars:
    odd: "{{ work }}/remote/-it's a \"naïve\" $file; *:x\\y"
  tasks:
    - copy: {src: "{{ work }}/large", dest: "{{ odd }}"}
    - fetch: {src: "{{ odd }}", dest: "{{ work }}/back: it's", flat: true}

    - name: Arguments and output that are larger than a run takes or keeps
      command: {argv: [sh, -c, 'text=$(cat); printf %s "$text"'], stdin: "{{ 'é<' * 500000 }}"}
      register: long
      failed_when: long.stdout != 'é<' * 500000
      no_log: true

    - name: Binary output, and the code that edgectl also uses
      raw: printf '\377\000a\r\n'; printf oops >&2; exit 255
      register: binary
      failed_when: binary.rc != 255 or binary.stderr != 'oops' or binary.stdout | b64encode != '/wBhDQo='

    - command: sh -c 'exit 7'
      register: seven
      failed_when: seven.rc != 7
