package journald

// Rewound implements connector.Rewinder. A new collector reads all that there is.
func (*spec) Rewound([]byte) []byte { return nil }
