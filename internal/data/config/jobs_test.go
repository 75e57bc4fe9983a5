package config_test

import (
	"strings"
	"testing"

	"github.com/edgectl/edgectl/internal/data/config"
)

const someDatasets = `connections: {erp: {private: true}, drop: {url: "file:///srv/drop"}, db: {url: "postgres://db/erp"}}
datasets:
  a: {connection: drop, path: a, format: csv}
  b: {connection: drop, path: b.parquet}
  same: {connection: drop, path: ./b.parquet}
  s: {stream: s}
  q: {connection: db, query: SELECT 1}
  own: {connection: erp, table: t}
`

func TestABadJobIsRefusedWithItsLine(t *testing.T) {
	job := func(text string) string { return "jobs: {j: {" + text + "}}" }
	step := func(text string) string { return job("steps: {x: {" + text + "}}") }
	for text, want := range map[string]string{
		job("steps: {x: {from: a, to: b}, y: {from: same, to: a}}"): "cycle, in which each step waits for the next: x, y, x",
		step("from: a, to: a"):                    "cycle",
		step("from: a, to: sam"):                  "did you mean same",
		step("from: a"):                           "needs both",
		step("from: a, to: q"):                    "cannot be written to",
		step("from: own, to: a"):                  "private connection erp",
		step("from: a, to: s, mode: replace"):     "only be appended",
		step("from: a, to: b, mode: upsert"):      "needs a key",
		step("from: a, to: b, mode: merge"):       "no mode merge",
		step("from: a, to: b, where: 'x >'"):      "not valid",
		step("from: a, to: b, bot: role=web"):     "one bot",
		step("from: a, to: b, retries: -1"):       "from 0 to 100",
		job("steps: {}"):                          "from 1 to 100 steps",
		job("schedule: '61 * * * *'"):             "schedule is not valid",
		job("schedule: '*/90 * * * *'"):           "would not be due every 90 minutes",
		job("schedule: '0 0 30 2 *'"):             "never comes",
		job("timezone: Mars/Olympus"):             "no time zone",
		"  c: {connection: drop, path: ../x.csv}": "must stay under",
		"  c: {connection: drop, path: /x.csv}":   "must stay under",
		"  c: {connection: drop, path: x}":        "needs a format",
		"  c: {connection: drop, table: x}":       "whose scheme is file",
		"  c: {connection: erq, table: x}":        "did you mean erp",
		"  c: {stream: s, table: x}":              "one of table",
	} {
		_, err := config.Parse("fleet.yaml", someDatasets+text, nil, nil)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "fleet.yaml:9") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestTheKeysOfS3AreNeverShown(t *testing.T) {
	file, err := config.Parse("fleet.yaml", `connections: {s: {url: "s3://b/p", endpoint: "https://s3.example.com", access_key: AKHIDDEN, secret_key: "${SECRET}"}}`,
		nil, func(string) (string, error) { return "filled", nil })
	if err != nil {
		t.Fatal(err)
	}
	if shown := strings.Join(file.Connections["s"].Shown, " "); strings.Contains(shown, "AKHIDDEN") || !strings.Contains(shown, "s3.example.com") {
		t.Errorf("it is shown as %s", shown)
	}
	if c, _ := file.Plan(1, func(string) (string, error) { return "filled", nil }).Connection("s"); c.SecretKey != "filled" || c.AccessKey != "AKHIDDEN" {
		t.Error("the keys were not filled in")
	}
}
