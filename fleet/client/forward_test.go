package client_test

import (
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestANewConnectionDoesNotWaitLongForABotThatIsAway(t *testing.T) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	tf.Check(t, err)
	defer listener.Close()
	address := listener.Addr().String()
	f := tf.Start(t)
	bot := f.AddBot(tf.BotSpec{Name: "till", Policy: "allow: {forward: ['" + address + "']}"})
	forward, err := f.OpenForward(t.Context(), "till", address, nil)
	tf.Check(t, err)
	defer forward.Close()
	forward.SetConnectWait(50 * time.Millisecond)
	bot.Stop()

	conn, err := net.DialTCP("tcp4", nil, listener.Addr().(*net.TCPAddr))
	tf.Check(t, err)
	if err := forward.Carry(conn); err == nil || fleet.AsProblem(err).Status != http.StatusGatewayTimeout {
		t.Errorf("the connection ended with %v", err)
	}
	if forward.Life().Err() != nil {
		t.Error("the forward ended with it")
	}
}
