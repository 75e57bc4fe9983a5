# The owner's policy on each shop. The fleet may change one folder, and run three commands.
allow:
  write: [/srv/shop]
  read: [/srv/shop]                  # for `deployments diff`
commands:
  restart-site:                      # under systemd: run: [systemctl, restart, nginx]
    run:
      - sh
      - -c
      - |
        nginx -t -q -c /srv/shop/nginx.conf &&
        start-stop-daemon --stop --oknodo --retry 10 --name nginx --pidfile /srv/shop/nginx.pid &&
        nginx -c /srv/shop/nginx.conf
  site-healthy:
    run: [sh, -c, 'curl --silent --show-error --fail --noproxy "*" --output /dev/null "http://127.0.0.1:$EDGECTL_LABEL_PORT/"']
    read_only: true
  site-version:
    run: [cat, /srv/shop/site/version.txt]
    read_only: true
