//go:build !unix

package resumable

// keepingResets has nothing to do on Windows, which reports a reset to each call.
func keepingResets(conn Conn) Conn { return conn }
