package connector

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"log/slog"
	"maps"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/edgectl/edgectl/fleet"
)

// Connection says how to reach an outside system. Printing it shows no secret, but its JSON holds them all.
type Connection struct {
	URL string `json:"url,omitempty"`
	// Private, in the fleet file, means that each bot defines the connection. From an
	// Env it means that the machine's owner did, and so allows where it leads.
	Private bool `json:"private,omitempty"`
	// Write allows changes. Without it the connection is read-only.
	Write bool `json:"write,omitempty"`
	// Headers go with each HTTP request.
	Headers map[string]string `json:"headers,omitempty"`
	// CA is the PEM of the authorities to trust in place of the system's.
	CA string `json:"ca,omitempty"`
	S3
}

// S3 is what only an s3 connection has.
type S3 struct {
	// Server is the URL of its endpoint, by default Amazon's.
	Server    string `json:"endpoint,omitempty"`
	Region    string `json:"region,omitempty"`
	AccessKey string `json:"access_key,omitempty"`
	SecretKey string `json:"secret_key,omitempty"`
}

func (s *S3) check(u *url.URL) error {
	server, err := url.Parse(s.Server)
	switch {
	case u.Scheme != "s3" && *s != S3{}:
		return BadKey("url", fleet.Invalid("endpoint, region, access_key and secret_key are only for an s3 url").WithHint("remove them"))
	case u.Scheme != "s3":
		return nil
	case u.User != nil || u.Port() != "" || u.RawQuery != "":
		return BadKey("url", fleet.Invalid("an s3 url has only a bucket and a prefix").WithHint("write it like s3://BUCKET/PREFIX, beside endpoint, access_key and secret_key"))
	case s.Server != "" && (err != nil || server.Scheme != "http" && server.Scheme != "https" || server.Host == "" || server.User != nil || strings.Trim(server.Path, "/") != ""):
		return BadKey("endpoint", fleet.Invalid("the endpoint is not valid").WithHint("write it like https://s3.example.com"))
	case s.AccessKey == "" && s.SecretKey != "":
		return Missing("access_key", "${KEY}")
	case s.AccessKey != "" && s.SecretKey == "":
		return Missing("secret_key", "${SECRET}")
	}
	return nil
}

// ports has each scheme with its usual port.
var ports = map[string]string{
	"postgres": "5432", "postgresql": "5432", "mysql": "3306", "sqlserver": "1433", "sqlite": "",
	"kafka": "9092", "kafkas": "9093", "mqtt": "1883", "mqtts": "8883", "amqp": "5672", "amqps": "5671",
	"mongodb": "27017", "mongodbs": "27017", "elasticsearch": "9200", "elasticsearchs": "9200",
	"prometheus": "9090", "prometheuss": "443", "otlp": "4318", "otlps": "443",
	"http": "80", "https": "443", "s3": "443", "file": "",
}

// Check says what is wrong with the connection, as a *KeyError that does not quote its URL.
func (c *Connection) Check() error {
	if c.URL == "" {
		if c.Private {
			return nil
		}
		return Missing("url", "postgres://reader:${PASSWORD}@db.internal/erp")
	}
	u, err := url.Parse(c.URL)
	bad := func(cause, hint string) error { return BadKey("url", fleet.Invalid("%s", cause).WithHint("%s", hint)) }
	// An @ further on means that a password's / ? or # ended the host early, and part of it would be taken for one.
	if err != nil || u.Scheme == "" || u.Opaque != "" || u.Fragment != "" || u.User == nil && u.Port() != "" && strings.Contains(c.URL, "@") {
		return bad("the url is not valid", "write it like scheme://user:password@host:port/path, with signs in the password percent-encoded")
	}
	schemes := slices.Sorted(maps.Keys(ports))
	switch _, known := ports[u.Scheme]; {
	case !known:
		return BadKey("url", fleet.Invalid("there is no scheme %q", fleet.Clip(u.Scheme, 40)).WithHint("use %s", strings.Join(schemes, ", ")).Suggest(u.Scheme, schemes))
	case u.Scheme == "sqlite" && (u.Host != "" || u.Path == ""):
		return bad("the url does not hold an absolute path", "write it with three slashes, as in sqlite:///var/lib/app/app.db")
	case u.Scheme == "file" && (u.Host != "" || u.Path == ""):
		return bad("the url does not hold an absolute path", "write it with three slashes, as in file:///srv/drop")
	case u.Scheme != "sqlite" && u.Scheme != "file" && u.Hostname() == "" && !u.Query().Has("socket"):
		return bad("the url names no host", "write it like "+u.Scheme+"://host:port")
	case strings.Contains(u.Host, ",") && !slices.Contains([]string{"kafka", "kafkas", "mongodb", "mongodbs"}, u.Scheme):
		return bad("the url names several hosts", "name one; only kafka and mongodb take a list")
	}
	for name, value := range c.Headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return BadKey("headers", fleet.Invalid("the header %q cannot be sent", fleet.Clip(name, 80)).WithHint("keep spaces out of its name, and line breaks out of its value"))
		}
	}
	if c.CA != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(c.CA)) {
		return BadKey("ca", fleet.Invalid("ca holds no certificate").WithHint("give the PEM text itself, not the name of a file"))
	}
	return c.check(u)
}

// Parsed returns the URL of a checked connection.
func (c *Connection) Parsed() *url.URL {
	u, err := url.Parse(c.URL)
	if err != nil {
		return &url.URL{}
	}
	return u
}

// Scheme returns the scheme of the URL, in lower case.
func (c *Connection) Scheme() string { return c.Parsed().Scheme }

// Address returns the host and port, or the first of several.
func (c *Connection) Address() string { return c.Addresses()[0] }

// Addresses returns each host with its port. Kafka and MongoDB take several, between commas.
func (c *Connection) Addresses() (addresses []string) {
	u := c.Parsed()
	for host := range strings.SplitSeq(u.Host, ",") {
		one := url.URL{Host: host}
		addresses = append(addresses, net.JoinHostPort(one.Hostname(), cmp.Or(one.Port(), ports[u.Scheme])))
	}
	return addresses
}

// Endpoint returns what to dial: the local socket in the URL's option "socket", or else its address.
func (c *Connection) Endpoint() (network, address string) {
	if socket := c.Parsed().Query().Get("socket"); socket != "" {
		return "unix", socket
	}
	return "tcp", c.Address()
}

// Path returns the file that the URL names.
func (c *Connection) Path() string {
	path := c.Parsed().Path
	if rest := strings.TrimPrefix(path, "/"); filepath.VolumeName(rest) != "" {
		path = rest
	}
	return filepath.FromSlash(path)
}

// Login returns the user and password in the URL.
func (c *Connection) Login() (user, password string) {
	info := c.Parsed().User
	password, _ = info.Password()
	return info.Username(), password
}

// Options returns the URL's query, or refuses a key that is not known. Drivers are never
// given the URL itself, since some of their options read files or run code.
func (c *Connection) Options(known ...string) (url.Values, error) {
	options := c.Parsed().Query()
	for key := range options {
		if !slices.Contains(known, key) {
			return nil, fleet.Invalid("a %s url has no option %q", c.Scheme(), fleet.Clip(key, 80)).
				WithHint("it takes %s", cmp.Or(strings.Join(known, ", "), "none")).Suggest(key, known)
		}
	}
	return options, nil
}

// TLS returns the settings that verify the connection's server.
func (c *Connection) TLS() *tls.Config {
	config := &tls.Config{ServerName: c.Parsed().Hostname(), MinVersion: tls.VersionTLS12}
	if c.CA != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(c.CA))
	}
	return config
}

// String returns the scheme and host alone, since a path or a query can be a secret too.
func (c Connection) String() string {
	u := c.Parsed()
	return u.Scheme + "://" + u.Host
}

// GoString is String.
func (c Connection) GoString() string { return c.String() }

// LogValue is String.
func (c Connection) LogValue() slog.Value { return slog.StringValue(c.String()) }

// shortSecret is the length below which hiding a value would mostly garble other words.
const shortSecret = 8

// Mask returns what a server answered, with the connection's secrets hidden unless they are short.
func (c *Connection) Mask(text string) string { return c.mask(text, shortSecret) }

func (c *Connection) mask(text string, shortest int) string {
	user, password := c.Login()
	var secrets []string
	if password != "" {
		secrets = append(secrets, password, url.QueryEscape(password), url.UserPassword("", password).String()[1:],
			base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
	}
	if c.SecretKey != "" {
		secrets = append(secrets, c.SecretKey, c.AccessKey)
	}
	values := slices.Collect(maps.Values(c.Headers))
	if strings.HasPrefix(c.Scheme(), "http") {
		for _, given := range c.Parsed().Query() {
			values = append(values, given...)
		}
	}
	for _, value := range values {
		if token := value[strings.LastIndexByte(value, ' ')+1:]; len(token) >= shortSecret && !strings.HasPrefix(token, "application/") {
			secrets = append(secrets, token, url.QueryEscape(token))
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range secrets {
		if len(secret) >= shortest {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return text
}

// Scrub returns err, or, if it holds one of the connection's secrets, only its masked text.
func (c *Connection) Scrub(err error) error {
	if err == nil {
		return nil
	}
	masked := c.mask(err.Error(), 1)
	if masked == err.Error() {
		return err
	}
	return fleet.Problemf(fleet.AsProblem(err).Status, "%s", masked)
}
