#!/bin/sh
# Any trainer can take part: it reads the lake's Parquet, and calls `knowledge put`. This one is DuckDB,
# which fits a building's use of power to the temperature outside. Run it from cron, with this in the fleet file:
#
#   models:
#     power: {external: true, from: meter, bots: all}
#
# Rules can then use predict('power') and score('power'). Plugins can read knowledge of any other form.
set -eu

edgectl lake flush meter >&2
views=$(edgectl lake sql meter)
model=$(duckdb -bail -list -noheader -c "$views
SELECT json_object(
  'format', 1, 'kind', 'linear', 'of', 'kw', 'on', ['outside'],
  'intercept', regr_intercept(kw, outside),
  'weights', [regr_slope(kw, outside)],
  'spread', stddev_pop(kw) * sqrt(1 - regr_r2(kw, outside)))
FROM meter
HAVING regr_count(kw, outside) >= 100")

# With too little data that is empty, which put refuses.
printf '%s' "$model" | edgectl knowledge put power -f - --yes
