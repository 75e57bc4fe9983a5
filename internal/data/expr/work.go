package expr

import (
	"errors"
	"reflect"
)

// Work is counted in steps, of which each stands for about one operation or eight bytes of memory. It is paid for
// before it is done, and does not depend on the machine or on earlier records, so a record fares alike everywhere.
const (
	maxSteps  = 4_000_000
	limitText = "4 million steps"

	bytesPerStep = 8
	// freeToRead is the size of a field that costs no more than its node's own step.
	freeToRead = 32
	// itemSteps is the price of making an item of a list, and entrySteps that of an object or a field of one.
	itemSteps  = 4
	entrySteps = 16
	// callSteps is the price of calling a function, and zoneSteps that of reading a time zone from disk.
	callSteps = 8
	zoneSteps = 2000

	checkEvery = 10_000
)

// ErrLimit is the failure of an expression that needs too much time or memory for one record.
var ErrLimit = errors.New("it takes more than the limit of " + limitText + " for one record")

// spend pays for work, and reports whether it may be done.
func (s *Scope) spend(steps int64) bool {
	s.spent += steps
	return s.spent <= s.nextCheck || s.mayGoOn()
}

func (s *Scope) spendBytes(size int) bool { return s.spend(int64(size / bytesPerStep)) }

// spendEach pays for count things. The product cannot overflow.
func (s *Scope) spendEach(count, steps int64) bool {
	const bound = 1 << 30
	return s.spend(min(max(count, 0), bound) * min(steps, bound))
}

func (s *Scope) mayGoOn() bool {
	switch {
	case s.Err != nil:
	case s.spent > maxSteps:
		s.Fail(ErrLimit)
	case s.Context != nil && s.Context.Err() != nil:
		s.Fail(s.Context.Err())
	default:
		s.nextCheck = min(s.spent+checkEvery, maxSteps)
		return true
	}
	return false
}

// spendOn pays for going through all of x. A list may hold another many times over, so it can be far larger than
// the memory that it takes. Each value costs more the deeper it lies, which bounds recursion and indentation.
func (s *Scope) spendOn(x any, depth int64) bool {
	if !s.spend(1 + depth) {
		return false
	}
	switch x := x.(type) {
	case nil, bool, int, float64:
		return true
	case string:
		return s.spendBytes(len(x))
	case []any:
		for _, item := range x {
			if !s.spendOn(item, depth+1) {
				return false
			}
		}
		return true
	}
	switch v := reflect.ValueOf(x); v.Kind() {
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			if !s.spendOn(v.Index(i).Interface(), depth+1) {
				return false
			}
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			if !s.spend(entrySteps) || !s.spendOn(key.Interface(), depth+1) || !s.spendOn(value.Interface(), depth+1) {
				return false
			}
		}
	}
	return true
}
