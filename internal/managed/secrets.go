package managed

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// Masked stands for a value that is left out.
const Masked = "***"

const (
	secretWords = `password|passwd|passphrase|pwd|secret|token|(?:api|secret|private|secret[-_]?access)[-_]?key`
	// secretOption takes a secret as the next word. Its prefixes are listed, since such as --no-password take nothing.
	secretOption = `(?i)--(?:(?:access|api|auth|client|db|ftp|http|proxy)-)?(?:` + secretWords + `)`
)

var (
	// secretName matches the name of a header, a variable or a key whose value is a secret.
	secretName = regexp.MustCompile(`(?i)(?:` + secretWords + `|authorization|cookie|(?:^|[-_])pass)$`)
	// embeddedSecrets each capture a secret within a longer text: a URL's password, the value of an option, and that of a header.
	embeddedSecrets = []*regexp.Regexp{
		regexp.MustCompile(`://[^\s/:@"']*:([^\s"']*)@`),
		regexp.MustCompile(`(?i)(?:` + secretWords + `|[?&;](?:key|sig|pass))=([^\s&;,"'\]]*)`),
		regexp.MustCompile(`(?i)(?:authorization: *(?:basic|bearer|token) +|\w-(?:token|secret|api-?key): *)([^\s,"'\]]+)`),
	}
	// optionAsWord and optionInScript match a secretOption in a list of words, and with its value in a shell's script.
	optionAsWord   = regexp.MustCompile(`^` + secretOption + `$`)
	optionInScript = regexp.MustCompile(`\s` + secretOption + ` +["']?([^-\s"'<>|;&][^\s"'|;&]*)`)
	// references stand for a secret without holding it: ${NAME}, a shell's $NAME, and a command's {argument}.
	references = regexp.MustCompile(`\$\{\w+\}|\$[A-Z_][A-Z0-9_]*|\{[\w.-]+\}`)
	// substitution begins a shell's command whose output is the secret.
	substitution = regexp.MustCompile(`^\$\([a-z/<]`)
	// scheme is what comes before the credentials in an Authorization header.
	scheme = regexp.MustCompile(`^[A-Za-z]+ `)
	// portAndPath is what only looks like a password, in a URL that has an @ further on.
	portAndPath = regexp.MustCompile(`^\d+[/?]`)
)

// IsLiteral reports whether a value is more than references to values that are kept elsewhere.
func IsLiteral(value string) bool {
	if references.MatchString(value) {
		value = scheme.ReplaceAllString(value, "")
	}
	return strings.Trim(references.ReplaceAllString(value, ""), " }") != ""
}

// MaskEmbedded hides the secrets within a text, such as the password of a URL.
func MaskEmbedded(text string) string {
	for _, pattern := range embeddedSecrets {
		text = maskCaptured(pattern, text)
	}
	return text
}

// MaskOptions hides the value of an option such as --password, in a word of a command line. before is the word before it.
func MaskOptions(before, word string) string {
	if optionAsWord.MatchString(before) && IsLiteral(word) && !strings.HasPrefix(word, "-") {
		return Masked
	}
	return maskCaptured(optionInScript, word)
}

// maskCaptured hides what a pattern's group captures, wherever that is a secret as it stands.
func maskCaptured(pattern *regexp.Regexp, text string) string {
	return pattern.ReplaceAllStringFunc(text, func(match string) string {
		at := pattern.FindStringSubmatchIndex(match)
		secret := match[at[2]:at[3]]
		if !IsLiteral(secret) || portAndPath.MatchString(secret) || substitution.MatchString(secret) {
			return match
		}
		return match[:at[2]] + Masked + match[at[3]:]
	})
}

// CheckText refuses a bot.yaml that may not be pushed, since it is too large or holds a secret. The relay stores
// what is pushed, and hands it to any bot that claims its name. file names it in an error, which never holds the secret.
func CheckText(file string, text []byte) error {
	if len(text) > fleet.MaxPushedPolicy {
		return &yamlfile.Error{File: file, Cause: "it is larger than the limit of 256 KiB for a push", Hint: "shorten it"}
	}
	r := &yamlfile.Reader{File: file}
	doc := r.Document(text)
	if r.Err() != nil {
		return r.Err()
	}
	if doc == nil {
		return &yamlfile.Error{File: file, Cause: "it is empty", Hint: "to allow nothing, push a file that says `allow: {}`"}
	}
	literal := fleet.Invalid("this holds a password or a token as it is, which a push may not").
		WithHint("write ${NAME} in its place, and set NAME in each machine's bot.env")
	findSecrets(r, doc, "", 0, func(n *yaml.Node) { r.Fail(n, literal) })
	for i, line := range strings.Split(string(text), "\n") {
		if _, comment, _ := strings.Cut(" "+line, " #"); MaskEmbedded(comment) != comment {
			r.Fail(&yaml.Node{Line: i + 1}, fleet.Invalid("this comment holds a password or a token, which a push may not").WithHint("remove it"))
		}
	}
	return r.Err()
}

// maxDepth is deeper than any policy, and ends the walk of an alias that refers to what holds it.
const maxDepth = 16

// findSecrets calls found for each value under n that holds a secret. key is that whose value n is.
func findSecrets(r *yamlfile.Reader, n *yaml.Node, key string, depth int, found func(*yaml.Node)) {
	n = r.Visit(n)
	if n == nil || depth > maxDepth {
		return
	}
	switch n.Kind {
	case yaml.ScalarNode:
		isNamedSecret := secretName.MatchString(key) && IsLiteral(n.Value) && !yamlfile.IsNull(n)
		if isNamedSecret || MaskEmbedded(n.Value) != n.Value {
			found(n)
		}
	case yaml.MappingNode:
		for pair := range slices.Chunk(n.Content, 2) {
			name := pair[0].Value
			if key == "args" || key == "peers" {
				name = "" // it names an argument or a bot, whose value is no secret
			}
			findSecrets(r, pair[1], name, depth+1, found)
		}
	default:
		before := ""
		for _, item := range n.Content {
			word := cmp.Or(item.Alias, item).Value
			if MaskOptions(before, word) != word {
				found(item)
			}
			before = word
			findSecrets(r, item, "", depth+1, found)
		}
	}
}
