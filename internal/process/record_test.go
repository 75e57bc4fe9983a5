//go:build linux || darwin

package process

import "testing"

func TestAHarmedRecordNamesNoOtherProcess(t *testing.T) {
	const fields = "1 12345 678 boot"
	whole := fields + checksum(fields) + "\n"
	if wholeFields(whole) != fields || wholeFields(fields+"\n") != fields {
		t.Fatal("a whole record is not read")
	}
	for i := range whole {
		flipped := []byte(whole)
		flipped[i] ^= 1
		for _, harmed := range []string{whole[:i], string(flipped)} {
			if got := wholeFields(harmed); got != "" && got[:len(fields)] != fields {
				t.Errorf("%q is read as %q", harmed, got)
			}
		}
	}
}
