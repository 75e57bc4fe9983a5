// Package kafka collects from Kafka topics. It joins no consumer group: its offsets are
// stored with its records, which is what makes each land exactly once.
package kafka

import (
	"cmp"
	"context"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

const maxTopics = 100

var topicName = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// Kind returns the source "kafka".
func Kind() connector.Kind {
	return connector.Kind{Name: "kafka", Schemes: []string{"kafka", "kafkas"}, New: func() connector.Spec {
		return &spec{Payload: connector.JSONPayload(), Refresh: connector.Duration(30 * time.Second)}
	}}
}

type spec struct {
	connector.Payload
	Connection string             `json:"connection"`
	Topics     connector.List     `json:"topics"`
	Start      connector.Start    `json:"start"`
	Refresh    connector.Duration `json:"refresh"`
}

func (s *spec) Check() ([]string, error) {
	var fault error
	if len(s.Topics) == 0 {
		fault = connector.Missing("topics", "[orders]")
	} else if len(s.Topics) > maxTopics || slices.ContainsFunc(s.Topics, func(t string) bool { return !topicName.MatchString(t) }) {
		fault = connector.BadKey("topics", fleet.Invalid("topics takes up to %d names of letters, digits, dots, dashes and underscores", maxTopics).WithHint("write each out"))
	}
	return connector.Uses(s.Connection, fault, s.Refresh.AtLeast("refresh", 100*time.Millisecond), s.CheckFormat())
}

func (s *spec) Open(ctx context.Context, env connector.Env, saved []byte) (pipe.Source, error) {
	stored, err := connector.Resume[position](saved)
	if err != nil {
		return nil, err
	}
	c, err := env.Connection(s.Connection)
	if err != nil {
		return nil, err
	}
	client, err := newClient(env, c)
	if err != nil {
		return nil, err
	}
	src := &source{spec: s, client: client, stored: stored, at: position{}, reading: map[partition]int32{}}
	src.hasEpochs, err = hasEpochs(ctx, client)
	if err == nil {
		err = src.refresh(ctx)
	}
	if err != nil {
		client.Close()
		return nil, err
	}
	return src, nil
}

func newClient(env connector.Env, c *connector.Connection) (*kgo.Client, error) {
	given, err := c.Options("sasl", "broker")
	if err != nil {
		return nil, err
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(append(given["broker"], c.Addresses()...)...), kgo.ClientID("edgectl"), kgo.DisableClientMetrics(),
		kgo.Dialer(func(ctx context.Context, _, address string) (net.Conn, error) {
			return connector.DialTLS(ctx, env, c, address, c.Scheme() == "kafkas")
		}),
		kgo.RequestRetries(2), kgo.MetadataMinAge(100 * time.Millisecond), kgo.FetchMaxWait(time.Second),
		kgo.FetchMaxBytes(pipe.BatchBytes), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// An offset that is gone must be reported as a gap, not passed over. Markers count among the offsets.
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.KeepControlRecords(),
		kgo.ProducerBatchMaxBytes(maxProduced),
	}
	if user, password := c.Login(); user != "" {
		switch strings.ToLower(cmp.Or(given.Get("sasl"), "plain")) {
		case "plain":
			options = append(options, kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism()))
		case "scram-sha-256":
			options = append(options, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism()))
		case "scram-sha-512":
			options = append(options, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism()))
		default:
			return nil, fleet.Invalid("the url's sasl is not known").WithHint("use plain, scram-sha-256 or scram-sha-512")
		}
	}
	return kgo.NewClient(options...)
}
