package all_test

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

func mqttSystem(server *testservers.Process) func(testing.TB) *system {
	return func(t testing.TB) *system {
		topic := rand.Text()
		client := paho.NewClient(paho.NewClientOptions().AddBroker("tcp://" + server.Address).SetUsername("edge").SetPassword(testservers.Password).SetAutoReconnect(false).SetKeepAlive(0))
		wait := func(token paho.Token) {
			token.Wait()
			must(t, token.Error())
		}
		wait(client.Connect())
		t.Cleanup(func() { client.Disconnect(0) })
		return &system{
			kind: "mqtt", spec: object{"connection": "c", "topics": topic + "/#"}, connection: &connector.Connection{URL: server.URL},
			send: func(from, to int) {
				for n := from; n < to; n++ {
					wait(client.Publish(topic+"/a", 1, false, line(n)))
				}
			},
			spoil: func() { wait(client.Publish(topic+"/a", 1, false, "21.5")) },
			ready: func(s stored) bool { return strings.Contains(string(s.position), topic) },
		}
	}
}

func overTLS(t *testing.T, server *testservers.Process, fresh func(testing.TB) *system) {
	t.Run("ItReadsOnTLS", func(t *testing.T) {
		s := fresh(t)
		s.connection = &connector.Connection{URL: server.SecureURL, CA: server.CA}
		c := s.collect(t)
		s.send(0, 3)
		expect(c, 3, false)
	})
}

func TestMQTT(t *testing.T) {
	t.Parallel()
	server := testservers.Mosquitto(t, testservers.TLS)
	conform(t, mqttSystem(server))
	overTLS(t, server, mqttSystem(server))

	publish := func(topic, message string, more ...string) {
		host, port, _ := strings.Cut(server.Address, ":")
		args := append([]string{"-h", host, "-p", port, "-u", "edge", "-P", testservers.Password, "-q", "1", "-t", topic, "-m", message}, more...)
		must(t, exec.Command(testnet.Need(t, "mosquitto_pub"), args...).Run())
	}
	t.Run("ADeadLetterNamesItsTopic", func(t *testing.T) {
		publish("kitchen/temperature", "19.5", "-r")
		c := collect(t, "mqtt", machine(&connector.Connection{URL: server.URL}), object{"connection": "c", "topics": "kitchen/#"})
		dead := c.await("a dead letter", func(s stored) bool { return len(s.dead) > 0 }).dead[0]
		if dead.Text != "19.5" || !strings.HasSuffix(dead.Reason, `(_topic "kitchen/temperature")`) {
			t.Errorf("it is %+v", dead)
		}
	})
	t.Run("AMessageComesOnceHoweverManyFiltersMatchIt", func(t *testing.T) {
		publish("s/a", "kept", "-r")
		for _, filters := range [][]string{{"s/+", "s/a"}, {"s/a", "s/#", "s/+", "s/a"}, {"s/+", "+/a"}} {
			c := collect(t, "mqtt", machine(&connector.Connection{URL: server.URL}), object{"connection": "c", "topics": filters, "format": "text"})
			c.await("the subscription", func(s stored) bool { return strings.Contains(string(s.position), "s/") })
			publish("s/a", "kept")
			publish("s/a", "last")
			c.want(`{"_topic":"s/a","message":"kept"}`, `{"_topic":"s/a","message":"kept"}`, `{"_topic":"s/a","message":"last"}`)
			c.stop()
		}
	})
	t.Run("ARetainedMessageComesOnceAndAForgottenSessionIsAGap", func(t *testing.T) {
		publish("room/1", "21.5", "-r")
		c := collect(t, "mqtt", machine(&connector.Connection{URL: server.URL}), object{"connection": "c", "topics": "room/+", "format": "text"})
		retained := `{"_topic":"room/1","message":"21.5"}`
		c.want(retained)
		c.await("the subscription", func(s stored) bool { return strings.Contains(string(s.position), "room") })
		// Once a later message has come, the first has been acknowledged.
		publish("room/2", "a\nb")
		c.want(retained, `{"_topic":"room/2","message":"a\nb"}`)
		c.stop()
		c.start()
		c.await("it to open", func(s stored) bool { return s.state.Open })
		publish("room/3", "last")
		got := c.await("the last", func(s stored) bool { return strings.Contains(s.records[s.count-1], "last") })
		if slices.Contains(got.records[1:], retained) {
			t.Errorf("got %v", got.records)
		}
		server.Stop()
		c.awaitError("")
		server.Start()
		c.awaitGap("no longer has the session")
	})
}

func TestAnMQTTBrokerThatGrantsOnlyQoS0IsAWarning(t *testing.T) {
	t.Parallel()
	server := testservers.Mosquitto(t, testservers.Setting("max_qos 0"))
	collect(t, "mqtt", machine(&connector.Connection{URL: server.URL}), object{"connection": "c", "topics": "a"}).awaitWarning("only QoS 0")
}

func BenchmarkMQTT(b *testing.B) { measure(b, 2000, mqttSystem(testservers.Mosquitto(b))) }

func amqpChannel(t testing.TB, server *testservers.Process) *amqp.Channel {
	conn, err := amqp.Dial(server.URL + "?heartbeat=600")
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	must(t, err)
	must(t, channel.Confirm(false))
	return channel
}

// amqpSystem is a queue that is declared with the arguments.
func amqpSystem(server *testservers.Process, arguments amqp.Table) func(testing.TB) *system {
	return func(t testing.TB) *system {
		queue, channel := rand.Text(), amqpChannel(t, server)
		_, err := channel.QueueDeclare(queue, true, false, false, false, arguments)
		must(t, err)
		publish := func(messages ...string) {
			var last *amqp.DeferredConfirmation
			for _, message := range messages {
				last, err = channel.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{Body: []byte(message)})
				must(t, err)
			}
			last.Wait()
		}
		return &system{
			kind: "amqp", spec: object{"connection": "c", "queue": queue}, connection: &connector.Connection{URL: server.URL},
			exact: arguments[amqp.QueueTypeArg] == amqp.QueueTypeStream,
			send:  func(from, to int) { publish(slices.Concat(lines(from, to)...)...) },
			spoil: func() { publish(`{"a":"` + strings.Repeat("x", connector.MaxMessage) + `"}`) },
		}
	}
}

func TestAMQP(t *testing.T) {
	t.Parallel()
	server := testservers.RabbitMQ(t, testservers.TLS)
	conform(t, amqpSystem(server, nil))
	overTLS(t, server, amqpSystem(server, nil))
	t.Run("AQuorumQueueIsRead", func(t *testing.T) {
		s := amqpSystem(server, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})(t)
		s.send(0, 3)
		expect(s.collect(t), 3, false)
	})
	t.Run("Stream", func(t *testing.T) { testStreamQueue(t, server) })
	t.Run("ADeletedQueueIsAnErrorThatNamesIt", func(t *testing.T) {
		s := amqpSystem(server, nil)(t)
		c, queue := s.collect(t), s.spec["queue"].(string)
		_, err := amqpChannel(t, server).QueueDelete(queue, false, false, false)
		must(t, err)
		c.awaitError(fmt.Sprintf("no queue '%s'", queue))
	})
}

func testStreamQueue(t *testing.T, server *testservers.Process) {
	stream := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeStream}
	conform(t, amqpSystem(server, stream))
	t.Run("ItStartsWhereItIsToldAndGetsWhatCameWhileItWasOff", func(t *testing.T) {
		s := amqpSystem(server, stream)(t)
		s.send(0, 3)
		expect(s.collect(t), 3, false)
		s.spec = object{"connection": "c", "queue": s.spec["queue"], "start": "end"}
		c := s.collect(t)
		c.awaitPosition()
		c.stop()
		s.send(0, 5)
		c.start()
		if got := expect(c, 5, false); len(got.gaps) > 0 {
			t.Errorf("gaps %v", got.gaps)
		}
	})
	t.Run("OneThatWasReplacedIsAGapAndIsReadFromItsStart", func(t *testing.T) {
		for _, regrown := range []int{2, 20} {
			s, channel := amqpSystem(server, stream)(t), amqpChannel(t, server)
			s.send(0, 5)
			c, queue := s.collect(t), s.spec["queue"].(string)
			expect(c, 5, false)
			c.stop()
			_, err := channel.QueueDelete(queue, false, false, false)
			must(t, err)
			_, err = channel.QueueDeclare(queue, true, false, false, false, stream)
			must(t, err)
			s.send(5, 5+regrown)
			c.start()
			c.awaitGap("was replaced")
			expect(c, 5+regrown, false)
		}
	})
	t.Run("WhatAgedOutUnreadIsAGap", func(t *testing.T) {
		s := amqpSystem(server, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeStream, amqp.StreamMaxLenBytesArg: 5000, amqp.StreamMaxSegmentSizeBytesArg: 2000})(t)
		s.send(0, 2)
		c := s.collect(t)
		expect(c, 2, false)
		c.stop()
		for n := 2; n < 500; n += 10 {
			s.send(n, n+10)
		}
		c.start()
		c.awaitGap("offsets 2 to ")
	})
}

func BenchmarkAMQP(b *testing.B) { measure(b, 5000, amqpSystem(testservers.RabbitMQ(b), nil)) }
