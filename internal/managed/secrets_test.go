package managed

import (
	"strings"
	"testing"
)

func TestALiteralSecretIsRefusedWithItsLineAndNeverQuoted(t *testing.T) {
	for _, line := range []string{
		`connections: {db: {url: "postgres://app:hunter2@db/erp"}}`,
		`connections: {db: {url: "postgres://app:hun/ter@2@db/erp"}}`,
		`connections: {db: {url: "redis://:hunter2@db"}}`,
		`connections: {db: {url: "postgres://app:hunter2${SUFFIX}@db/erp"}}`,
		`connections: {db: {url: "sqlserver://db?user=sa&Password=hunter2"}}`,
		`connections: {web: {url: "https://api.example.com/?key=hunter2"}}`,
		`connections: {web: {url: "https://api.example.com", headers: {Authorization: "Bearer hunter2"}}}`,
		`connections: {web: {url: "https://api.example.com", headers: {X-API-Key: hunter2}}}`,
		`connections: {s3: {url: "s3://bucket", secret_key: hunter2}}`,
		`commands: {dump: {run: [pg_dump], env: {PGPASSWORD: hunter2}}}`,
		`commands: {dump: {run: [mysqldump, --password=hunter2]}}`,
		`commands: {dump: {run: [echo, &word hunter2], env: {DB_PASS: *word}}}`,
		`commands: {dump: {run: [mongodump, --password, hunter2]}}`,
		`commands: {dump: {run: [sh, -c, "mongodump --password 'hunter2' | gzip"]}}`,
		`commands: {call: {run: [curl, -H, "Authorization: Bearer hunter2", "http://erp"]}}`,
		`commands: {call: {run: [sh, -c, 'curl -H "X-API-Key: hunter2" http://erp']}}`,
		`commands: {copy: {run: [aws, s3, sync], env: {AWS_SECRET_ACCESS_KEY: hunter2}}}`,
		`# it was postgres://app:hunter2@db/erp`,
		`upgrades: {} # it was postgres://app:hunter2@db/erp`,
	} {
		err := CheckText("tills.yaml", []byte("allow: {}\r\n"+line+"\r\n"))
		if err == nil || !strings.Contains(err.Error(), "tills.yaml:2") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func TestWhatOnlyNamesASecretMayBePushed(t *testing.T) {
	for _, text := range []string{
		`connections: {db: {url: "postgres://app:${DB_PASSWORD}@db:5432/erp?sslmode=require"}}`,
		`connections: {db: {url: "mongodb://${USER}:${PASSWORD}@a:27017,b:27017/x?authSource=admin"}}`,
		`connections: {web: {url: "https://api.example.com:8443/users/@me", headers: {Authorization: "Bearer ${TOKEN}", Accept: text/csv}}}`,
		`connections: {token: {url: "${URL}"}}`,
		`commands: {login: {run: [login, "--token={token}"], args: {token: "[a-z]+"}, env: {API_TOKEN: "{token}", SORT_KEY: name}}}`,
		`commands: {reset-password: {run: [sh, -c, 'reset --password="$PASSWORD"'], env: {PASSWORD: "${PW}", PASSWORD_FILE: /etc/pw}}}`,
		`commands: {dump: {run: [psql, --no-password, erp, --password, --quiet, --token, "${TOKEN}"], summary: "Needs --token to work"}}`,
		`commands: {call: {run: [sh, -c, 'curl -H "Authorization: Bearer $(cat /etc/token)" -H "X-API-Key: $KEY" --password "$PW"']}}`,
		`commands: {login: {run: [sh, -c, 'login --password=$(cat /etc/pw) --token < /etc/token']}}`,
		`allow: {peers: {token: ping}}`,
	} {
		if err := CheckText("tills.yaml", []byte(text)); err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestAnEmptyOrHugePolicyIsNotPushed(t *testing.T) {
	for want, text := range map[string]string{"it is empty": "# nothing\n", "limit of 256 KiB": "allow: {}\n" + strings.Repeat("#\n", 1<<17)} {
		if err := CheckText("tills.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzNoTextKeepsAPasswordFromBeingMasked(f *testing.F) {
	f.Add("a://b:c@d?token=e&x=${Y}")
	f.Add("a: &a [*a, *a]")
	f.Fuzz(func(t *testing.T, text string) {
		_ = CheckText("fuzz.yaml", []byte(text)) // it must return
		if masked := MaskEmbedded("x://user:hunter2@host " + text); strings.HasPrefix(masked, "x://user:hunter2") {
			t.Errorf("got %q", masked)
		}
	})
}
