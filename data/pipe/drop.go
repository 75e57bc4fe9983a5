package pipe

import (
	"strings"

	"github.com/edgectl/edgectl/data/format"
)

// appendWithout copies a value less the fields at paths. Letter case is ignored, so that
// a spreadsheet's "Name" does not slip past drop: [name].
func appendWithout(dst, value []byte, paths []string) []byte {
	switch value[0] {
	case '[':
		dst = append(dst, '[')
		for item := range format.Items(value) {
			dst = appendWithout(format.Separate(dst), item, paths)
		}
		return append(dst, ']')
	case '{':
		dst = append(dst, '{')
		for key, member := range format.Fields(value) {
			inner, dropped := within(paths, format.Unquote(key))
			if dropped {
				continue
			}
			dst = append(append(format.Separate(dst), key...), ':')
			if len(inner) == 0 {
				dst = append(dst, member...)
			} else {
				dst = appendWithout(dst, member, inner)
			}
		}
		return append(dst, '}')
	}
	return append(dst, value...)
}

// within returns the paths that go on inside the field called name, or that one ends at it.
func within(paths []string, name []byte) (inner []string, whole bool) {
	for _, path := range paths {
		ends := len(path) == len(name)
		if (ends || len(path) > len(name) && path[len(name)] == '.') && strings.EqualFold(path[:len(name)], string(name)) {
			if ends {
				return nil, true
			}
			inner = append(inner, path[len(name)+1:])
		}
	}
	return inner, false
}
