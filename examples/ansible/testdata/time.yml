- hosts: till-1
  gather_facts: false
  tasks:
    - name: Outlast the connection's timeout
      raw: sleep 2

    - raw: sleep 600
      vars: {edgectl_timeout: 1s}
      ignore_unreachable: true
      register: ended
    - assert: {that: ended is unreachable}

    - raw: sleep 600
      timeout: 2
      ignore_errors: true
      register: abandoned
    - assert: {that: abandoned is failed}
