//go:build unix

package resumable

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
)

func TestAResetThatAWriteMeetsFirstIsNotReadAsACleanEnd(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	tcp, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	if err != nil {
		t.Fatal(err)
	}
	defer tcp.Close()
	service, err := listener.AcceptTCP()
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(service.SetLinger(0), service.Close()); err != nil {
		t.Fatal(err)
	}

	conn := keepingResets(tcp)
	for err == nil {
		_, err = conn.Write([]byte("more"))
	}
	if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the read ended with %v", err)
	}
}
