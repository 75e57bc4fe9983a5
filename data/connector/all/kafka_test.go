package all_test

import (
	"crypto/tls"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

// cluster has the topic "t", with one partition.
type cluster struct {
	*system
	t       testing.TB
	address string
	client  *kgo.Client
	admin   *kadm.Client
}

func newCluster(t testing.TB) *cluster {
	fake, err := kfake.NewCluster(kfake.NumBrokers(2), kfake.SeedTopics(1, "t"), kfake.EnableSASL(), kfake.Superuser("PLAIN", "edge", testservers.Password))
	must(t, err)
	t.Cleanup(fake.Close)
	k := &cluster{t: t, address: fake.ListenAddrs()[0]}
	k.client = k.newClient()
	k.admin = kadm.NewClient(k.client)
	k.system = &system{
		kind: "kafka", spec: object{"connection": "c", "topics": "t", "refresh": "200ms"}, exact: true,
		connection: &connector.Connection{URL: (&url.URL{Scheme: "kafka", User: url.UserPassword("edge", testservers.Password), Host: k.address}).String()},
		send:       func(from, to int) { k.produce(k.client, 0, slices.Concat(lines(from, to)...)...) },
		spoil:      func() { k.produce(k.client, 0, "\x00\x00\x00\x00\x01avro") },
	}
	return k
}

func (k *cluster) newClient(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(k.address), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.SASL(plain.Auth{User: "edge", Pass: testservers.Password}.AsMechanism()))...)
	must(k.t, err)
	k.t.Cleanup(client.Close)
	return client
}

func (k *cluster) produce(client *kgo.Client, partition int32, messages ...string) {
	var records []*kgo.Record
	for _, message := range messages {
		records = append(records, &kgo.Record{Topic: "t", Partition: partition, Value: []byte(message)})
	}
	must(k.t, client.ProduceSync(k.t.Context(), records...).FirstErr())
}

func kafkaSystem(t testing.TB) *system { return newCluster(t).system }

func TestKafkaConforms(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	conform(t, kafkaSystem)
}

func BenchmarkKafka(b *testing.B) { measure(b, 20_000, kafkaSystem) }

func TestKafkaReadsAnotherClientsKeysAndTombstones(t *testing.T) {
	t.Parallel()
	fake, err := kfake.NewCluster(kfake.SeedTopics(1, "t"))
	must(t, err)
	t.Cleanup(fake.Close)
	kcat := exec.Command(testnet.Need(t, "kcat"), "-P", "-b", fake.ListenAddrs()[0], "-t", "t", "-K", "=", "-Z", "-z", "gzip")
	kcat.Stdin = strings.NewReader("bus-1={\"speed\": 3, \"_key\": 7}\nbus-2=\n")
	if said, err := kcat.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	collect(t, "kafka", machine(&connector.Connection{URL: "kafka://" + fake.ListenAddrs()[0]}), object{"connection": "c", "topics": "t"}).
		want(`{"_topic":"t","_key":"bus-1","speed":3,"__key":7}`, `{"_topic":"t","_key":"bus-2"}`)
}

func TestKafkaReadsANewPartitionFromItsStart(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	k := newCluster(t)
	k.produce(k.client, 0, `{"old":true}`)
	k.spec["start"] = "end"
	c := k.collect(t)
	c.awaitPosition()
	_, err := k.admin.CreatePartitions(t.Context(), 1, "t")
	must(t, err)
	k.produce(k.newClient(), 1, line(0))
	expect(c, 1, false)
}

func TestKafkaSkipsAbortedTransactions(t *testing.T) {
	t.Parallel()
	k := newCluster(t)
	client := k.newClient(kgo.TransactionalID("test"))
	for n, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		must(t, client.BeginTransaction())
		k.produce(client, 0, line(1-n))
		must(t, client.EndTransaction(t.Context(), end))
	}
	if got := expect(k.collect(t), 1, false); len(got.dead) > 0 {
		t.Errorf("dead letters: %v", got.dead)
	}
}

func TestKafkaReportsWhatWasRemovedUnread(t *testing.T) {
	t.Parallel()
	for gap, remove := range map[string]func(*cluster){
		"offsets 2 to 4 of t": func(k *cluster) {
			k.send(10, 13)
			_, err := k.admin.DeleteRecords(t.Context(), kadm.Offsets{"t": {0: {Topic: "t", At: 5}}})
			must(t, err)
		},
		"was replaced": func(k *cluster) {
			_, err := k.admin.DeleteTopic(t.Context(), "t")
			must(t, err)
			_, err = k.admin.CreateTopic(t.Context(), 1, 1, nil, "t")
			must(t, err)
			k.client = k.newClient()
		},
	} {
		k := newCluster(t)
		k.send(0, 2)
		c := k.collect(t)
		expect(c, 2, false)
		c.stop()
		remove(k)
		k.send(2, 6)
		c.start()
		c.awaitGap(gap)
		expect(c, 6, false)
	}
}

func TestKafkaTakesAListOfBrokersOfWhichOneIsDown(t *testing.T) {
	t.Parallel()
	k := newCluster(t)
	k.connection.URL = strings.Replace(k.connection.URL, k.address, testnet.FreeAddress(t)+","+k.address, 1)
	k.send(0, 1)
	expect(k.collect(t), 1, false)
}

func TestKafkaNamesATopicThatIsMissing(t *testing.T) {
	t.Parallel()
	k := newCluster(t)
	k.spec["topics"] = []string{"t", "typo"}
	_, err := k.collector(t).open(t.Context(), nil)
	wantError(t, err, `"typo"`)
}

func TestABrokerOnTLSMustBeSignedByTheConnectionsCA(t *testing.T) {
	t.Parallel()
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	fake, err := kfake.NewCluster(kfake.SeedTopics(1, "t"), kfake.TLS(&tls.Config{Certificates: certified.TLS.Certificates}))
	must(t, err)
	t.Cleanup(fake.Close)
	connection := &connector.Connection{URL: "kafkas://" + fake.ListenAddrs()[0]}
	c := &collector{t: t, kind: "kafka", env: machine(connection), spec: object{"connection": "c", "topics": "t"}}
	_, err = c.open(t.Context(), nil)
	wantError(t, err, "unknown authority")
	connection.CA = authority(certified)
	c.start()
	c.awaitPosition()
}
