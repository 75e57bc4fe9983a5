- hosts: till-1
  gather_facts: false
  become: true
  become_user: nobody
  # It means nothing to a bot, and must not have Ansible skip sudo.
  remote_user: nobody
  tasks:
    - command: id -un
      register: id
      failed_when: id.stdout != 'nobody'

    - name: A password that is not asked for reaches no task
      command: sh -c 'id -un; cat'
      vars: {ansible_become_password: hunter2}
      register: id
      failed_when: id.stdout != 'nobody'

    - name: Nor does one for the bot's own account, where no sudo is run
      raw: id -un; cat
      become_user: root
      become_exe: /no/such/sudo
      vars: {ansible_become_password: hunter2}
      register: id
      failed_when: id.stdout != 'root\n'

    - raw: id -un; cat
      become_method: su
      become_flags: -s /bin/sh
      vars: {ansible_become_password: hunter2}
      register: id
      failed_when: id.stdout != 'nobody\n'

# Real sudo asks root for nothing, and the test may not add an account, so a script asks in its place.
- hosts: till-1
  gather_facts: false
  become: true
  become_user: nobody
  become_exe: "sh {{ playbook_dir }}/asking-sudo.sh"
  tasks:
    - raw: id -un
      vars: {ansible_become_password: hunter2}
      register: id
      failed_when: id.stdout != 'nobody\n' or 'password' in id.stderr

    - raw: id -un
      vars: {ansible_become_password: wrong}
      ignore_errors: true
      register: refused
    - assert: {that: "'Incorrect sudo password' in refused.msg"}
