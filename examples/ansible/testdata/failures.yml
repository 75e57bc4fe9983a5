- hosts: all
  gather_facts: false
  tasks:
    - copy: {content: hello, dest: "{{ work }}/remote/{{ inventory_hostname }}"}
