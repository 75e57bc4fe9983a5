package http

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
)

const maxRedirects = 5

var (
	readMethods  = []string{http.MethodGet, http.MethodHead, http.MethodOptions}
	writeMethods = []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}
	// Servers let these headers stand in for a request's method, host or path.
	steering = []string{
		"Host", "Forwarded", "X-Forwarded-Host", "X-Forwarded-Prefix", "X-Original-Url", "X-Rewrite-Url",
		"X-Http-Method", "X-Http-Method-Override", "X-Method-Override", "Connection", "Upgrade",
	}
)

type requestArgs struct {
	Connection, Method, Path string
	Headers                  map[string]string
	Body                     json.RawMessage
}

type response struct {
	Status  int               `json:"status"`
	Headers map[string]string `json:"headers"`
	Body    *string           `json:"body,omitempty"`
	Binary  []byte            `json:"body_base64,omitempty"`
}

func requestAction(env connector.Env) connector.Action {
	return connector.Action{
		Action: fleet.Action{Name: "http.request", Summary: "Send an HTTP request on a named connection", Params: []fleet.Param{
			{Name: "connection", Type: fleet.TypeString, Required: true},
			{Name: "method", Type: fleet.TypeString, Summary: "GET by default"},
			{Name: "path", Type: fleet.TypeString, Summary: "under the connection's URL, with any query"},
			{Name: "headers", Type: fleet.TypeJSON, Summary: "an object of texts"},
			{Name: "body", Type: fleet.TypeJSON, Summary: "text, or JSON"},
		}},
		Admit: func(args fleet.Args) error {
			_, _, err := prepare(context.Background(), env, args)
			return err
		},
		Run: func(ctx context.Context, args fleet.Args) (json.RawMessage, error) {
			c, request, err := prepare(ctx, env, args)
			if err != nil {
				return nil, err
			}
			result, err := send(env, c, request)
			return result, c.Scrub(err)
		},
	}
}

func prepare(ctx context.Context, env connector.Env, given fleet.Args) (*connector.Connection, *http.Request, error) {
	args, err := connector.Arguments[requestArgs](given)
	if err != nil {
		return nil, nil, err
	}
	c, err := connector.Use(env, "http.request", args.Connection, []string{"http", "https"})
	if err != nil {
		return nil, nil, err
	}
	method := strings.ToUpper(cmp.Or(args.Method, http.MethodGet))
	reads := slices.Contains(readMethods, method)
	if !reads && !slices.Contains(writeMethods, method) {
		return nil, nil, fleet.Invalid("the method %q is not offered", fleet.Clip(method, 20)).WithHint("use %s", strings.Join(slices.Concat(readMethods, writeMethods), ", "))
	}
	target, err := resolve(c.Parsed(), args.Path)
	if err != nil {
		return nil, nil, err
	}
	if !c.Write && (!reads || len(args.Body) > 0 || target.Query().Has("_method")) {
		return nil, nil, connector.ReadOnly(args.Connection, "it takes GET, HEAD and OPTIONS, with no body")
	}
	var body string
	if json.Unmarshal(args.Body, &body) != nil {
		body = string(args.Body)
	}
	request, err := http.NewRequestWithContext(ctx, method, target.String(), strings.NewReader(body))
	if err != nil {
		return nil, nil, fleet.Invalid("the path does not make a URL").WithHint("percent-encode its signs")
	}
	request.Header.Set("User-Agent", "edgectl")
	if json.Valid([]byte(body)) {
		request.Header.Set("Content-Type", "application/json")
	}
	for name, value := range args.Headers {
		if slices.Contains(steering, http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))) {
			return nil, nil, fleet.Denied("only the connection may set the header %s", name).WithHint("remove it")
		}
		request.Header.Set(name, value)
	}
	Authorize(request, c)
	return c, request, nil
}

// Authorize gives a request the headers and the login of its connection.
func Authorize(request *http.Request, c *connector.Connection) {
	for name, value := range c.Headers {
		request.Header.Set(name, value)
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	if user, password := c.Login(); user+password != "" {
		request.SetBasicAuth(user, password)
	}
}

// resolve puts path under base. The query of base is kept, and cannot be overridden.
func resolve(base *url.URL, path string) (*url.URL, error) {
	outside := fleet.Denied("the path leads outside the connection's URL").WithHint("give a path under it, such as /status?full=1")
	ref, err := url.Parse(escape(path))
	if err != nil || ref.Scheme != "" || ref.Host != "" || ref.User != nil {
		return nil, outside
	}
	target := &url.URL{Scheme: base.Scheme, Host: base.Host, Path: base.Path, RawPath: base.RawPath, RawQuery: base.RawQuery}
	if ref.Path != "" {
		target.RawPath = strings.TrimSuffix(base.EscapedPath(), "/") + "/" + strings.TrimPrefix(ref.EscapedPath(), "/")
		target.Path, _ = url.PathUnescape(target.RawPath)
	}
	query, err := url.ParseQuery(ref.RawQuery)
	if err != nil {
		return nil, fleet.Invalid("the path's query is not valid").WithHint("percent-encode its signs")
	}
	for key := range base.Query() {
		if query.Has(key) {
			return nil, fleet.Denied("only the connection may set %s in the query", key).WithHint("remove it")
		}
	}
	target.RawQuery = strings.Trim(base.RawQuery+"&"+ref.RawQuery, "&")
	if !within(base, target) {
		return nil, outside
	}
	return target, nil
}

// escape encodes what a URL cannot hold, and leaves what is encoded already as it is.
func escape(path string) string {
	var out strings.Builder
	for _, c := range []byte(path) {
		if c <= ' ' || c > '~' || strings.IndexByte("\"#<>\\^`{|}", c) >= 0 {
			fmt.Fprintf(&out, "%%%02X", c)
		} else {
			out.WriteByte(c)
		}
	}
	return out.String()
}

// within reports whether u is under base, however a server decodes and tidies its path.
func within(base, u *url.URL) bool {
	rest, under := strings.CutPrefix(u.Path, strings.TrimSuffix(base.Path, "/"))
	if u.Scheme != base.Scheme || !strings.EqualFold(u.Host, base.Host) || !under || rest != "" && rest[0] != '/' {
		return false
	}
	rest = strings.ToLower(rest)
	for range 3 {
		rest = strings.NewReplacer("%25", "%", "%2e", ".", "%2f", "/", "%5c", "/", "%3b", ";", `\`, "/").Replace(rest)
	}
	for segment := range strings.SplitSeq(rest, "/") {
		segment, _, _ = strings.Cut(segment, ";")
		if strings.HasPrefix(segment, "..") && strings.Trim(segment, ". \t\x00") == "" {
			return false
		}
	}
	return true
}

// Do sends one request on a connection of its own, so that env is asked each time. It follows redirects
// only under the connection's URL. Its errors leave out the URL, whose path may be a secret.
func Do(env connector.Env, c *connector.Connection, request *http.Request) (*http.Response, error) {
	client := http.Client{
		Transport: &http.Transport{
			DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return env.Dial(ctx, c, "tcp", c.Address()) },
			TLSClientConfig: c.TLS(), DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10,
		},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if !within(c.Parsed(), next.URL) {
				return errors.New("the server redirects to a place outside the connection's URL")
			}
			if len(via) > maxRedirects {
				return fmt.Errorf("the server redirects more than the limit of %d times", maxRedirects)
			}
			return nil
		},
	}
	answer, err := client.Do(request)
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	return answer, err
}

func send(env connector.Env, c *connector.Connection, request *http.Request) (json.RawMessage, error) {
	answer, err := Do(env, c, request)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(io.LimitReader(answer.Body, fleet.MaxOutput+1))
	if err != nil {
		return nil, fmt.Errorf("read the answer: %w", err)
	}
	out, text := response{Status: answer.StatusCode, Headers: map[string]string{}}, c.Mask(string(body))
	answer.Header.Del("Set-Cookie") // a session is as good as the password that opened it
	for name, values := range answer.Header {
		out.Headers[name] = c.Mask(strings.Join(values, ", "))
	}
	if utf8.ValidString(text) {
		out.Body = &text
	} else {
		out.Binary = []byte(text)
	}
	var result bytes.Buffer
	encoder := json.NewEncoder(&result)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(out); err != nil || len(body) > fleet.MaxOutput || result.Len() > fleet.MaxOutput {
		return nil, fmt.Errorf("the server answered %d, with more than the limit of %d MiB; ask for less", answer.StatusCode, fleet.MaxOutput>>20)
	}
	if answer.StatusCode >= http.StatusBadRequest {
		err = fmt.Errorf("the server answered %d %s: %s", answer.StatusCode, http.StatusText(answer.StatusCode), fleet.PrintableLine(fleet.Clip(strings.TrimSpace(text), 500)))
	}
	return bytes.TrimSpace(result.Bytes()), err
}
