package mqtt

import (
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// A broker may send a message once for each subscription that it matches, and for a retained one it must.

// maxCopies is how many retained messages are remembered while their other copies are awaited.
const maxCopies = 100_000

// covers reports whether filter matches all that other does, which is a topic or another filter.
func covers(filter, other string) bool {
	// No wildcard matches a leading $, and a shared subscription gets only some of what it matches.
	if strings.HasPrefix(other, "$") && !strings.HasPrefix(filter, "$") || strings.HasPrefix(filter, "$share/") {
		return filter == other
	}
	levels, others := strings.Split(filter, "/"), strings.Split(other, "/")
	for i, level := range levels {
		switch {
		case level == "#":
			return true
		case i == len(others) || others[i] == "#":
			return false
		case level != "+" && level != others[i]:
			return false
		}
	}
	return len(levels) == len(others)
}

// widest returns the filters less those that another covers.
func widest(filters []string) (kept []string) {
	for _, filter := range filters {
		if slices.ContainsFunc(kept, func(earlier string) bool { return covers(earlier, filter) }) {
			continue
		}
		kept = slices.DeleteFunc(kept, func(earlier string) bool { return covers(filter, earlier) })
		kept = append(kept, filter)
	}
	return kept
}

// retainedCopies knows the further copies of a retained message under filters that overlap in part, as a/+ and +/b do.
type retainedCopies struct {
	// awaited counts the copies that are still to come.
	awaited map[retained]int
}

type retained struct {
	topic  string
	digest uint64
}

// repeats reports whether a retained message has come before under another of the filters.
func (c *retainedCopies) repeats(filters []string, topic string, payload []byte) bool {
	message := retained{topic, xxhash.Sum64(payload)}
	if left := c.awaited[message]; left > 0 {
		c.awaited[message]--
		if left == 1 {
			delete(c.awaited, message)
		}
		return true
	}
	matches := 0
	for _, filter := range filters {
		if covers(filter, topic) {
			matches++
		}
	}
	if matches > 1 && len(c.awaited) < maxCopies {
		if c.awaited == nil {
			c.awaited = map[retained]int{}
		}
		c.awaited[message] = matches - 1
	}
	return false
}
