deployments:
  shop-site:
    bots: role=shop
    files:
      /srv/shop/nginx.conf: {template: nginx.conf.tmpl}
      /srv/shop/site: {from: site}
    activate: restart-site           # both are commands in bot.yaml
    check: site-healthy
    probation: 2s                    # give a real site longer
    canary: shop-1
    waves: 1,100%
    every: 10s                       # how often a bot looks for hand edits

facts:
  site_version: {bots: role=shop, do: site-version, every: 10s}
