package policy

import (
	"os"
	"strings"
	"unicode/utf8"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// variables are those of bot.env. The environment comes before them.
type variables map[string]string

// parseEnv reads NAME=value lines. A value is taken as written, less one pair
// of quotes, because passwords hold $, # and backslashes.
func parseEnv(file string, data []byte) (variables, error) {
	vars := variables{}
	for i, line := range strings.Split(strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(string(data)), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		name, text, found := strings.Cut(strings.TrimPrefix(line, "export "), "=")
		name, text = strings.TrimSpace(name), strings.TrimSpace(text)
		quoted := text != "" && (text[0] == '"' || text[0] == '\'')
		_, repeated := vars[name]
		switch {
		case !utf8.ValidString(line) || strings.ContainsRune(line, 0):
			return nil, invalid(file, i+1, "this is not a line of UTF-8 text", "save the file as UTF-8")
		case !found || !yamlfile.IsVariableName(name):
			return nil, invalid(file, i+1, "this line does not set a variable", "write NAME=value, or start a comment with #")
		case repeated:
			return nil, invalid(file, i+1, name+" is set twice", "remove one")
		case quoted && (len(text) < 2 || text[len(text)-1] != text[0]):
			return nil, invalid(file, i+1, "the value of "+name+" does not end with its quote", "put the whole value, and nothing else, on one line")
		case !quoted && (strings.Contains(text, " #") || strings.Contains(text, "\t#")):
			return nil, invalid(file, i+1, "the # after "+name+" could be a comment or part of the value", "move the comment to its own line, or quote the value")
		case quoted:
			text = text[1 : len(text)-1]
		}
		vars[name] = text
	}
	return vars, nil
}

func (vars variables) lookup(name string) (string, error) {
	if text, set := os.LookupEnv(name); set {
		return text, nil
	} else if text, set := vars[name]; set {
		return text, nil
	}
	return "", fleet.Invalid("the variable %s is not set", name).WithHint("add %s=... to %s, or to the bot's environment", name, EnvFile)
}
