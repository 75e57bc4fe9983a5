package gateway

// Gate is asked before each request of a caller that has the role for it. It returns the problem to answer with, or nil.
type Gate func(*Caller, Route) error

// SetGate is called before the relay serves.
func (g *Gateway) SetGate(gate Gate) { g.gate = gate }
