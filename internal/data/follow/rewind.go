package follow

// Rewound returns the position to which every file is new, so that each log is read from its oldest
// rotation on. Of last, which may be nil, it keeps only where rotations have been found.
func Rewound(last *Position) *Position {
	p := &Position{Format: format, Histories: map[string]History{}}
	if last == nil {
		return p
	}
	for log, h := range last.Histories {
		if len(h.Places) > 0 {
			p.Histories[log] = History{Places: h.Places}
		}
	}
	return p
}
