package screen

import "golang.org/x/sys/windows"

const utf8CodePage = 65001

// enableSequences has the console obey escape sequences, and give keys as UTF-8.
func (s *Stream) enableSequences() (restore func(), err error) {
	if !s.terminal {
		return func() {}, nil
	}
	console := windows.Handle(s.fd)
	var mode uint32
	if err := windows.GetConsoleMode(console, &mode); err != nil {
		return nil, err
	}
	codePage, err := windows.GetConsoleCP()
	if err != nil {
		return nil, err
	}
	restore = func() {
		_ = windows.SetConsoleMode(console, mode)
		_ = windows.SetConsoleCP(codePage)
	}
	const sequences = windows.ENABLE_PROCESSED_OUTPUT | windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING | windows.DISABLE_NEWLINE_AUTO_RETURN
	if err := windows.SetConsoleMode(console, mode|sequences); err != nil {
		return nil, err
	}
	if err := windows.SetConsoleCP(utf8CodePage); err != nil {
		restore()
		return nil, err
	}
	return restore, nil
}
