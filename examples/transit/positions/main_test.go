package main

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector/kafka"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestPositionsFromKafkaComeBackAsASummaryOfEachAgency(t *testing.T) {
	const rounds = 20
	address := tf.FreeAddress(t)
	_, port, _ := net.SplitHostPort(address)
	player := tf.Spawn(t, nil, tf.Build(t, "./examples/transit/positions"), "-port", port, "-rounds", fmt.Sprint(rounds), "-every", "20ms")
	tf.Await(t, "the broker", func() bool { return strings.Contains(player.Printed(), "reporting to") })
	t.Setenv("KAFKA_URL", "kafka://"+address)
	f := tf.Start(t, tf.Connectors(kafka.Kind(), kafka.Sink()))
	f.MustApply(tf.Read("../fleet.yaml"))

	for first, agency := range []string{"metro", "coastal"} {
		var speed float64
		for vehicle := first; vehicle < vehicles; vehicle += 2 {
			speed += locate(vehicle, rounds-1).Speed
		}
		want := fmt.Sprintf(`/agency/%s {"agency":%[1]q,"vehicles":6,"active":%d,"mean_speed":%v}`, agency, 6-first, speed/6)
		tf.Await(t, want, func() bool { return strings.Contains(player.Printed(), want) })
	}
	bus, err := f.Entity(t.Context(), "/vehicle/bus-13")
	tf.Check(t, err)
	if string(bus.State["reports"]) != fmt.Sprint(rounds) || bus.Groups[0] != "/agency/coastal" {
		t.Errorf("the bus is %+v", bus)
	}
}
