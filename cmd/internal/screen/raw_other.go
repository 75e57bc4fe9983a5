//go:build !windows

package screen

// enableSequences has nothing to do, since only Windows has to be asked.
func (*Stream) enableSequences() (restore func(), err error) { return func() {}, nil }
