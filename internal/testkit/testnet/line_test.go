package testnet

import (
	"slices"
	"testing"
	"time"
)

func udpPacket(size int) []byte {
	data := make([]byte, size)
	data[protocolOffset] = protocolUDP
	return data
}

func TestABurstLeavesAtTheRateUntilTheQueueIsFull(t *testing.T) {
	var way direction
	way.set(Line{BitsPerSecond: 8e6, RoundTrip: 100 * time.Millisecond}, 1)
	start := time.Unix(1, 0)
	// Each packet takes a millisecond, so one is being sent while a hundred wait.
	for i := range 150 {
		due, arrives := way.admit(udpPacket(1000), start)
		if arrives != (i <= 100) || arrives && due.Sub(start) != time.Duration(51+i)*time.Millisecond {
			t.Fatalf("packet %d: arrives is %v, after %s", i, arrives, due.Sub(start))
		}
	}
	if got, want := way.counted(), (Traffic{Bytes: 150_000, Packets: 150, UDPBytes: 150_000, Overflowed: 49}); got != want {
		t.Errorf("counted %+v, want %+v", got, want)
	}
	later := start.Add(time.Second)
	if due, _ := way.admit(udpPacket(1000), later); due.Sub(later) != 51*time.Millisecond {
		t.Errorf("on an idle line a packet takes %s", due.Sub(later))
	}
}

func TestTheSeedDecidesWhichPacketsAreLost(t *testing.T) {
	losses := func(seed uint64) (lost []int) {
		var way direction
		way.set(Line{Loss: 0.01, Seed: seed}, 1)
		for i := range 20_000 {
			if _, arrives := way.admit(udpPacket(ipv4HeaderSize), time.Unix(1, 0)); !arrives {
				lost = append(lost, i)
			}
		}
		return lost
	}
	first := losses(1)
	if len(first) < 150 || len(first) > 250 {
		t.Errorf("1%% of 20,000 came to %d", len(first))
	}
	if !slices.Equal(first, losses(1)) || slices.Equal(first, losses(2)) {
		t.Error("the losses do not follow from the seed")
	}
}
