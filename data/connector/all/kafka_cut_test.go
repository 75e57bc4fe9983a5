package all_test

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// replica is one copy of the log of the topic "t". To start one in another's place is an unclean election.
type replica struct {
	t       *testing.T
	dir     string
	address string
	fake    *kfake.Cluster
}

// newReplica starts a log with the first count records.
func newReplica(t *testing.T, count int) *replica {
	r := &replica{t: t, dir: t.TempDir(), address: testnet.FreeAddress(t)}
	r.start(kfake.SeedTopics(1, "t"))
	r.send(0, count)
	return r
}

func (r *replica) start(options ...kfake.Opt) {
	// A child that another test forked as the last broker stopped holds that broker's socket until it has started.
	for deadline := time.Now().Add(time.Minute); listens(r.address) && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	_, text, _ := net.SplitHostPort(r.address)
	port, _ := strconv.Atoi(text)
	fake, err := kfake.NewCluster(append(options, kfake.Ports(port), kfake.NumBrokers(1), kfake.DataDir(r.dir))...)
	must(r.t, err)
	r.t.Cleanup(fake.Close)
	r.fake = fake
}

func listens(address string) bool {
	conn, err := net.Dial("tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// restart starts it again, at address.
func (r *replica) restart(address string) {
	r.fake.Close()
	r.address = address
	r.start()
}

// fork returns a copy that runs on another port.
func (r *replica) fork() *replica {
	other := &replica{t: r.t, dir: r.t.TempDir(), address: testnet.FreeAddress(r.t)}
	r.fake.Close()
	must(r.t, os.CopyFS(other.dir, os.DirFS(r.dir)))
	r.restart(r.address)
	other.start()
	return other
}

// replace stops the leader, and serves in its place.
func (r *replica) replace(leader *replica) {
	leader.fake.Close()
	r.restart(leader.address)
}

func (r *replica) newEpoch() { r.fake.ShufflePartitionLeaders() }

func (r *replica) send(from, to int) {
	client, err := kgo.NewClient(kgo.SeedBrokers(r.address), kgo.DefaultProduceTopic("t"))
	must(r.t, err)
	defer client.Close()
	for n := from; n < to; n++ {
		client.Produce(r.t.Context(), kgo.StringRecord(line(n)), func(_ *kgo.Record, err error) {
			if err != nil {
				r.t.Error(err)
			}
		})
	}
	must(r.t, client.Flush(r.t.Context()))
}

func (r *replica) collector() *collector {
	// With no refresh on a timer, only the fetches can show a running collector that the log has changed.
	spec := object{"connection": "c", "topics": "t", "refresh": "1h"}
	return &collector{t: r.t, kind: "kafka", env: machine(&connector.Connection{URL: "kafka://" + r.address}), spec: spec}
}

func TestKafkaFindsWhereACutLogPartedFromWhatItRead(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	for _, running := range []bool{false, true} {
		for _, regrown := range []int{3, 5, 10} {
			t.Run(fmt.Sprintf("running=%t,regrown=%d", running, regrown), func(t *testing.T) {
				t.Parallel()
				leader := newReplica(t, 100)
				behind := leader.fork()
				leader.send(100, 105)
				c := leader.collector()
				c.start()
				expect(c, 105, false)
				if !running {
					c.stop()
				}
				behind.newEpoch()
				behind.send(105, 105+regrown)
				behind.replace(leader)
				if !running {
					c.start()
				}
				c.awaitGap("lost its offsets from 100 on")
				expect(c, 105+regrown, false)
			})
		}
	}
}

// The old leader comes back with a tail that nobody had, which is longer than what we read of its successor.
func TestKafkaReadsWhatAnEarlierLeaderHoldsAtOffsetsThatItHasPassed(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	first := newReplica(t, 100)
	second := first.fork()
	first.send(105, 115)
	second.newEpoch()
	second.send(100, 105)
	c := second.collector()
	c.start()
	expect(c, 105, false)
	first.newEpoch()
	first.newEpoch()
	first.send(115, 116)
	first.replace(second)
	c.awaitGap("lost its offsets from 100 on")
	expect(c, 116, false)
}

func TestKafkaCountsNoGapForANewLeaderThatHasEverything(t *testing.T) {
	t.Parallel()
	leader := newReplica(t, 5)
	c := leader.collector()
	c.start()
	for n := 5; n < 35; n += 5 {
		expect(c, n, false)
		leader.newEpoch()
		leader.send(n, n+5)
	}
	if got := expect(c, 35, false); len(got.gaps) > 0 {
		t.Errorf("gaps %v", got.gaps)
	}
}

func TestKafkaGoesOnFromAPositionWithNoEpochs(t *testing.T) {
	t.Parallel()
	leader := newReplica(t, 5)
	leader.newEpoch()
	leader.send(5, 8)
	id, _ := json.Marshal(leader.fake.TopicInfo("t").TopicID[:])
	c := leader.collector()
	c.position = fmt.Appendf(nil, `{"format":1,"at":{"t":{"id":%s,"next":{"0":3}}}}`, id)
	c.start()
	if got := c.awaitCount(5); len(got.gaps) > 0 || !slices.Equal(numbers(t, got.records), []int{3, 4, 5, 6, 7}) {
		t.Errorf("got %v, and the gaps %v", got.records, got.gaps)
	}
}
