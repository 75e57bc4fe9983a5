package follow

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const digits = "0123456789"

var (
	// stamp is what a rotator adds to a name: a number or a date, with the mark before it.
	stamp = regexp.MustCompile(`^[._-][0-9][0-9T:._-]*$`)
	// isoDate begins the stamps that sort by time, as seconds since 1970 also do.
	isoDate = regexp.MustCompile(`^[._-](?:(?:19|20)[0-9]{2}[._-]?(?:0[1-9]|1[0-2])|1[0-9]{9})`)
	// infix is a stamp that can stand before the extension. A number after a dash
	// is not enough: worker-1.log is no rotation of worker.log.
	infix = regexp.MustCompile(`^(?:\.[0-9]{1,4}$|[._-][0-9]{4}-?[0-9]{2}-?[0-9]{2}|[._-](?:19|20)[0-9]{2}[._-][0-9]{2}|[._-][0-9]{2}[._-][0-9]{2}[._-]20[0-9]{2})`)

	extension = regexp.MustCompile(`^\.[A-Za-z][A-Za-z0-9]*$`)
	numbers   = regexp.MustCompile(`[0-9]+`)

	compressedExtensions = []string{".gz", ".zst", ".bz2", ".lz4", ".zip", ".xz", ".lzma", ".lzo", ".lz", ".br", ".7z", ".Z"}
	// addedExtensions may follow the stamp, as with logrotate's addextension.
	addedExtensions = []string{".old", ".log", ".txt"}
)

// unpackedName returns name without a compressor's extension, and whether it had one.
func unpackedName(name string) (string, bool) {
	if ext := filepath.Ext(name); slices.Contains(compressedExtensions, ext) {
		return strings.TrimSuffix(name, ext), true
	}
	return name, false
}

// origin is one way to read a name as a rotation: of the file called name, with stamp added.
type origin struct{ name, stamp string }

// numbered reports whether the stamp is a mere count, which a file in its own right may have too.
func (o origin) numbered() bool { return len(o.stamp) <= len(".9999") }

// origins returns what name could be a rotation of by the usual schemes, the likeliest first.
func origins(name string) (all []origin) {
	if !strings.ContainsAny(name, digits) && !strings.HasSuffix(name, ".old") {
		return nil
	}
	ext := filepath.Ext(name)
	stem := strings.TrimSuffix(name, ext)
	if extension.MatchString(ext) {
		for _, o := range cutStamps(stem) {
			if ext == ".old" || slices.Contains(addedExtensions, ext) && slices.Contains(addedExtensions, filepath.Ext(o.name)) {
				all = append(all, o)
			}
			if infix.MatchString(o.stamp) {
				all = append(all, origin{o.name + ext, o.stamp})
			}
		}
	}
	if ext == ".old" {
		all = append(all, origin{name: stem})
	}
	return append(all, cutStamps(name)...)
}

// cutStamps returns each way to cut a stamp from the end of text, the longest first.
func cutStamps(text string) (all []origin) {
	for i := max(len(strings.TrimRight(text, digits+"T:._-")), 1); i < len(text); i++ {
		if stamp.MatchString(text[i:]) {
			all = append(all, origin{text[:i], text[i:]})
		}
	}
	return all
}

// shapeOf returns what the names that one rotator gives have in common: all but their numbers.
func shapeOf(name string) string { return numbers.ReplaceAllLiteralString(name, "#") }

// stemOf returns how the name of any rotation of the file at path begins. The 0 of app0.log is
// left out, since java.util.logging counts on from it.
func stemOf(path string) string {
	name := filepath.Base(path)
	if i := strings.IndexByte(name[1:], '.'); i >= 0 {
		name = name[:i+1]
	}
	if stem, ok := strings.CutSuffix(name, "0"); ok && strings.TrimRight(stem, digits) == stem {
		return cmp.Or(stem, name)
	}
	return name
}

// stampOf returns the part of name that a rotator of any scheme has added to the name of log.
// It fails for what begins otherwise, as web10.log.1 does beside web1.log.
func stampOf(name, log string) (string, bool) {
	stem := stemOf(log)
	rest, ok := strings.CutPrefix(name, stem)
	if !ok || strings.TrimRight(stem, digits) != stem && strings.TrimLeft(rest, digits) != rest {
		return "", false
	}
	from, to := strings.IndexAny(rest, digits), strings.LastIndexAny(rest, digits)
	if from < 0 {
		return "", true
	}
	return "-" + rest[from:to+1], true
}

// seriesOf is the same for the rotations of a log whose names tell their order. A compressed
// file that is only numbered is apart from the plain ones, since logrotate counts each kind by itself.
func seriesOf(e *entry) string {
	name, _ := unpackedName(filepath.Base(e.path))
	if e.packed && !isoDate.MatchString(e.stamp) {
		return shapeOf(name) + " compressed"
	}
	return shapeOf(name)
}

// order sorts the files of one log, oldest first. Names count for more than times, which
// a late write, a compressor or a wrong clock can each disturb.
func order(entries []*entry) {
	bySeries := map[string][]*entry{}
	for _, e := range entries {
		if e.rotated {
			e.series = seriesOf(e)
		}
		bySeries[e.series] = append(bySeries[e.series], e)
	}
	var all [][]*entry
	for _, series := range bySeries {
		orderSeries(series)
		all = append(all, series)
	}
	slices.SortFunc(all, func(a, b []*entry) int {
		return cmp.Or(compareBools(!a[0].rotated, !b[0].rotated), a[0].info.ModTime().Compare(b[0].info.ModTime()),
			compareBools(!a[0].packed, !b[0].packed), strings.Compare(a[0].path, b[0].path))
	})
	copy(entries, slices.Concat(all...))
	var age time.Time
	for i, e := range entries {
		if e.info.ModTime().After(age) {
			age = e.info.ModTime()
		}
		e.age, e.rank = age, i
	}
}

func orderSeries(series []*entry) {
	slices.SortFunc(series, func(a, b *entry) int {
		nameA, _ := unpackedName(filepath.Base(a.path))
		nameB, _ := unpackedName(filepath.Base(b.path))
		return cmp.Or(compareNumbers(nameA, nameB), strings.Compare(a.path, b.path))
	})
	switch first := series[0]; {
	case isoDate.MatchString(first.stamp):
	case len(first.stamp) > len(".9999"):
		// The date may begin with the day.
		slices.SortStableFunc(series, func(a, b *entry) int { return a.info.ModTime().Compare(b.info.ModTime()) })
	default:
		// Most rotators give the oldest file the highest number, but Log4j 2 gives it the lowest.
		rising := 0
		for i := 1; i < len(series); i++ {
			rising += series[i].info.ModTime().Compare(series[i-1].info.ModTime())
		}
		if rising <= 0 {
			slices.Reverse(series)
		}
	}
}

// compareNumbers orders two names of one shape by the values of their numbers.
func compareNumbers(a, b string) int {
	for a != "" && b != "" {
		lengthA, lengthB := len(a)-len(strings.TrimLeft(a, digits)), len(b)-len(strings.TrimLeft(b, digits))
		n := max(min(lengthA, lengthB), 1)
		if c := cmp.Or(cmp.Compare(lengthA, lengthB), strings.Compare(a[:n], b[:n])); c != 0 {
			return c
		}
		a, b = a[n:], b[n:]
	}
	return 0
}

// compareBools puts false first.
func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// byAge puts rotations before the files that took their place, and keeps the order within each log.
func byAge(a, b *entry) int {
	return cmp.Or(compareBools(!a.rotated, !b.rotated), a.age.Compare(b.age), cmp.Compare(a.rank, b.rank), strings.Compare(a.path, b.path))
}
