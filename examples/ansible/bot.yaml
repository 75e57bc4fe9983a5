allow:
  exec: true
  # Where Ansible puts files before it moves them into place: under the home of the
  # bot's account, and in /var/tmp for a task that becomes an account other than root.
  write: [/root/.ansible/tmp, /var/tmp]
  # What `fetch` may read.
  read: [/srv/till]
