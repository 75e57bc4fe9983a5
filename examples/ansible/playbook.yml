- name: Set up the tills
  hosts: role_till
  gather_subset: [min]
  vars:
    till_dir: /srv/till
  tasks:
    - name: Make the folder
      ansible.builtin.file:
        path: "{{ till_dir }}"
        state: directory
        mode: "0755"

    - name: Write the settings
      ansible.builtin.template:
        src: till.conf.j2
        dest: "{{ till_dir }}/till.conf"
        mode: "0640"

    - name: Copy the prices
      ansible.builtin.copy:
        src: prices.csv
        dest: "{{ till_dir }}/prices.csv"
        mode: "0644"

    - name: Count the prices
      ansible.builtin.command:
        argv: [grep, -c, "^[0-9]", "{{ till_dir }}/prices.csv"]
      register: prices
      changed_when: false

    - name: Say how many there are
      ansible.builtin.debug:
        msg: "{{ inventory_hostname }} has {{ prices.stdout }} prices"

    - name: Fetch the settings
      ansible.builtin.fetch:
        src: "{{ till_dir }}/till.conf"
        dest: "{{ fetch_dir | default('fetched') }}/{{ inventory_hostname }}.conf"
        flat: true
