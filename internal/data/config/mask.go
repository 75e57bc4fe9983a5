package config

import (
	"regexp"
	"strings"
)

// masked stands for a secret.
const masked = "***"

var (
	// Variables name a secret without holding it.
	onlyVariables = regexp.MustCompile(`^((?i:bearer|basic|token) |/)?(\$\{\w+\}/?)*$`)
	secretOption  = regexp.MustCompile(`(?i)pass|pwd|secret|token|key|auth|sig`)
)

func mask(written string) string {
	if onlyVariables.MatchString(written) {
		return written
	}
	return masked
}

// maskURL hides the password of a URL as it is written. In a web address the
// user, the path and the query are often the secret, so they are hidden too.
func maskURL(written string) string {
	scheme, rest, found := strings.Cut(written, "://")
	if !found {
		return mask(written)
	}
	// A scheme that is a variable could be any.
	web := strings.HasPrefix(strings.ToLower(scheme), "http") || strings.Contains(scheme, "$")
	rest, query, hasQuery := strings.Cut(rest, "?")
	host, path, hasPath := strings.Cut(rest, "/")
	out := scheme + "://"
	if at := strings.LastIndexByte(host, '@'); at >= 0 {
		user, password, hasPassword := strings.Cut(host[:at], ":")
		if web {
			user = mask(user)
		}
		out += user
		if hasPassword {
			out += ":" + mask(password)
		}
		host = host[at:]
	} else if strings.Contains(written, "@") && host != "" {
		return out + masked // a password's / or ? may have been taken for the end of the host
	}
	out += host
	if hasPath && web {
		out += "/" + mask(path)
	} else if hasPath {
		out += "/" + path
	}
	if !hasQuery {
		return out
	}
	options := strings.Split(query, "&")
	for i, option := range options {
		if key, value, hasValue := strings.Cut(option, "="); !hasValue {
			options[i] = mask(option)
		} else if web || secretOption.MatchString(key) {
			options[i] = key + "=" + mask(value)
		}
	}
	return out + "?" + strings.Join(options, "&")
}
