- hosts: till-1
  gather_facts: false
  tasks:
    - assert:
        that:
          - groups.edgectl | sort == ['till-1', 'till-2']
          - groups.site_de_berlin_1 == ['till-1']
          - "'status_online' in group_names"
          - edgectl_labels.site == 'de/berlin 1'
          - edgectl_facts.cpus | int > 0

    - copy:
        content: "{{ edgectl_version }} {{ hostvars['till-1'].edgectl_version }} {{ composed }} {{ edgectl_facts.shell }}"
        dest: "{{ work }}/reported"

    - name: Delegate to a host of a static inventory, which has no edgectl_bot
      raw: printf %s "$EDGECTL_DIR" > {{ work }}/delegate
      delegate_to: till-2
      vars: {edgectl_bot: ""}
