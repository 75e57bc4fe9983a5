package sinks_test

import (
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/edgectl/edgectl/data/connector"
	dialects "github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/data/connector/sql/mysql"
	"github.com/edgectl/edgectl/data/connector/sql/postgres"
	"github.com/edgectl/edgectl/data/connector/sql/sqlite"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

const wrongType = `{"k":"key-0","n":"many"}`

// oversize is past the limit that the tests give their brokers.
var oversize = `{"a":"` + strings.Repeat("x", 200_000) + `"}`

func TestWebhook(t *testing.T) {
	t.Parallel()
	conform(t, func(t *testing.T) *target {
		url, taken := hook(t, func(_ *http.Request, body string) int {
			if strings.Contains(body, "many") {
				return http.StatusUnprocessableEntity
			}
			return http.StatusOK
		})
		return &target{url: url, keys: "concurrency: 4", poison: wrongType, got: taken.messages}
	})
}

func TestKafka(t *testing.T) {
	t.Parallel()
	// It does not compress, and only the broker knows that it is too large.
	noise := make([]byte, 300_000)
	_, _ = rand.Read(noise)
	conform(t, func(t *testing.T) *target {
		cluster, err := kfake.NewCluster(kfake.NumBrokers(2), kfake.SeedTopics(3, "out"), kfake.BrokerConfigs(map[string]string{"message.max.bytes": "200000"}))
		tf.Check(t, err)
		t.Cleanup(cluster.Close)
		consumer, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.ConsumeTopics("out"))
		tf.Check(t, err)
		t.Cleanup(consumer.Close)
		var taken inbox
		go func() {
			for t.Context().Err() == nil {
				consumer.PollFetches(t.Context()).EachRecord(func(r *kgo.Record) { taken.add(string(r.Headers[0].Value), r.Value) })
			}
		}()
		return &target{url: "kafka://" + cluster.ListenAddrs()[0], keys: "topic: out", poison: fmt.Sprintf(`{"a":"%x"}`, noise), got: taken.messages}
	})
}

func TestMQTT(t *testing.T) {
	t.Parallel()
	server := testservers.Mosquitto(t, testservers.TLS, testservers.Setting("max_packet_size 100000"))
	subscribe := func(t *testing.T, filter string, each func(paho.Message)) {
		c := paho.NewClient(paho.NewClientOptions().AddBroker("tcp://" + server.Address).SetUsername("edge").SetPassword(testservers.Password).SetKeepAlive(0))
		c.Connect().Wait()
		t.Cleanup(func() { c.Disconnect(0) })
		token := c.Subscribe(filter, 1, func(_ paho.Client, m paho.Message) { each(m) })
		token.Wait()
		tf.Check(t, token.Error())
	}
	fresh := func(t *testing.T) *target {
		topic, taken := rand.Text(), new(inbox)
		subscribe(t, topic+"/#", func(m paho.Message) {
			var tagged struct {
				ID string `json:"_id"`
			}
			_ = json.Unmarshal(m.Payload(), &tagged)
			taken.add(tagged.ID, m.Payload())
		})
		return &target{url: server.URL, keys: `topic: "` + topic + `/{key}"`, poison: oversize, got: taken.messages}
	}
	conform(t, fresh)
	overTLS(t, server, fresh)
	t.Run("InVersion311", func(t *testing.T) {
		old := via(t, server.URL, onlyMQTT311(t, server.Address))
		conform(t, func(t *testing.T) *target {
			to := fresh(t)
			to.url = old
			return to
		})
	})
	t.Run("AKeyCannotBeAWildcard", func(t *testing.T) {
		r, topics := start(t), new(inbox)
		subscribe(t, "t/#", func(m paho.Message) { topics.add("", []byte(m.Topic())) })
		r.sinkTo(&target{keys: `topic: "t/{key}"`}, server.URL, "key: k")
		r.publish("src", `{"k":"a+#\u0000%"}`, `{"k":"/vehicle/7"}`)
		equal(t, topics.bodies(t, 2), "t/a%2B%23%00%25", "t/vehicle/7")
	})
}

func TestAMQP(t *testing.T) {
	t.Parallel()
	server := testservers.RabbitMQ(t, testservers.TLS, testservers.Setting("max_message_size = 100000"))
	declare := func(t *testing.T, queue string) *inbox {
		conn, err := amqp.Dial(server.URL + "?heartbeat=600")
		tf.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		channel, err := conn.Channel()
		tf.Check(t, err)
		_, err = channel.QueueDeclare(queue, true, false, false, false, nil)
		tf.Check(t, err)
		tf.Check(t, channel.QueueBind(queue, queue, "amq.direct", false, nil))
		deliveries, err := channel.Consume(queue, "", true, false, false, false, nil)
		tf.Check(t, err)
		taken := new(inbox)
		go func() {
			for d := range deliveries {
				taken.add(d.MessageId, d.Body)
			}
		}()
		return taken
	}
	fresh := func(t *testing.T) *target {
		queue := rand.Text()
		return &target{url: server.URL, keys: "queue: " + queue, poison: oversize, got: declare(t, queue).messages}
	}
	conform(t, fresh)
	overTLS(t, server, fresh)
	t.Run("AMissingQueueIsWaitedForAndAnUnboundKeyIsADeadLetter", func(t *testing.T) {
		r := start(t)
		r.sinkTo(&target{keys: "queue: late"}, server.URL, "select: [k]")
		r.publish("src", `{"k":"first"}`)
		if s := r.failing("out"); !strings.Contains(s.Error, `no queue for "late"`) {
			t.Fatalf("it is %+v", s)
		}
		taken := declare(t, "late")
		r.drained("out")
		r.sinkTo(&target{keys: "exchange: amq.direct"}, server.URL, "select: [k], key: k")
		r.publish("src", `{"k":"nobody"}`, `{"k":"late"}`)
		equal(t, taken.bodies(t, 2), `{"k":"first"}`, `{"k":"late"}`)
		if s := r.drained("out"); s.Dead != 1 {
			t.Fatalf("it is %+v", s)
		}
	})
}

func conformSQL(t *testing.T, d *dialects.Dialect, server *testservers.Process, timeType string) {
	url := server.URL
	opener, err := d.Connector(connector.Machine{}, &connector.Connection{URL: url}, false)
	tf.Check(t, err)
	db := sql.OpenDB(opener)
	t.Cleanup(func() { _ = db.Close() })
	create := func(t *testing.T, identity string) *target {
		name := "Read\"in`gs; --" + rand.Text()[:8]
		_, err := db.Exec(fmt.Sprintf("CREATE TABLE %s (%s, n bigint CHECK (n < 1000000), big bigint, note text, _time %s)", d.Quote(name), identity, timeType))
		tf.Check(t, err)
		return &target{url: url, keys: fmt.Sprintf("table: %q", name), stores: true, poison: wrongType, got: func() (got []message) {
			rows, err := db.Query("SELECT k, n, big, note FROM " + d.Quote(name))
			tf.Check(t, err)
			defer rows.Close()
			for rows.Next() {
				var r reading
				tf.Check(t, rows.Scan(&r.K, &r.N, &r.Big, &r.Note))
				body, _ := json.Marshal(r)
				got = append(got, message{body: string(body)})
			}
			return got
		}}
	}
	fresh := func(t *testing.T) *target { return create(t, "_id varchar(200) PRIMARY KEY, k text") }
	conform(t, fresh)
	if server.CA != "" {
		overTLS(t, server, fresh)
	}
	t.Run("TheKeysOwnColumnsServeAsWell", func(t *testing.T) {
		r, to := start(t), create(t, "k varchar(200) PRIMARY KEY")
		r.sinkTo(to, url, "key: other")
		if s := r.failing("out"); !strings.Contains(s.Error, "no column for the key other") {
			t.Fatalf("it is %+v", s)
		}
		r.sinkTo(to, url, "key: k")
		r.publish("src", readings(0, 30, 3)...)
		r.drained("out")
		wantNumbers(t, arrived(t, to, 3), 27, 30)
	})
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	conformSQL(t, postgres.Dialect(), testservers.Postgres(t, testservers.TLS), "timestamptz")
}

func TestMariaDB(t *testing.T) {
	t.Parallel()
	conformSQL(t, mysql.Dialect(), testservers.MariaDB(t, testservers.TLS), "datetime(6)")
}

func TestSQLite(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	conformSQL(t, sqlite.Dialect(), &testservers.Process{URL: "sqlite://" + filepath.ToSlash(tf.Write(t, filepath.Join(t.TempDir(), "out.db"), ""))}, "datetime")
}

func TestASelectedFieldWithNoColumnStopsTheSinkBeforeItsRecords(t *testing.T) {
	t.Parallel()
	r := start(t)
	path := filepath.Join(t.TempDir(), "out.db")
	db, err := sql.Open("sqlite", path)
	tf.Check(t, err)
	defer db.Close()
	_, err = db.ExecContext(t.Context(), "create table t (id integer primary key, net text)")
	tf.Check(t, err)
	to, url := &target{keys: "table: t, key: id"}, "sqlite://"+filepath.ToSlash(path)
	r.publish("src", `{"id":1,"net":"19.90"}`)
	r.sinkTo(to, url, "select: {id: id, nett: net}")
	if s := r.failing("out"); !strings.Contains(s.Error, "no column nett") {
		t.Errorf("it says %q", s.Error)
	}

	r.sinkTo(to, url, "select: [id, net, _types]")
	r.drained("out")
	var net string
	tf.Check(t, db.QueryRowContext(t.Context(), "select net from t").Scan(&net))
	equal(t, []string{net}, "19.90")
}

func collection(t *testing.T, client *mongo.Client, url string) *target {
	name, db := rand.Text(), client.Database("edge")
	tf.Check(t, db.CreateCollection(t.Context(), name, options.CreateCollection().SetValidator(bson.M{"n": bson.M{"$type": "long"}})))
	return &target{url: url, keys: "collection: " + name, stores: true, poison: wrongType, got: func() (got []message) {
		found, err := db.Collection(name).Find(t.Context(), bson.M{})
		tf.Check(t, err)
		for found.Next(t.Context()) {
			body, err := bson.MarshalExtJSON(found.Current, false, false)
			tf.Check(t, err)
			got = append(got, message{body: string(body)})
		}
		return got
	}}
}

func TestMongoDB(t *testing.T) {
	t.Parallel()
	server := testservers.MongoDB(t, testservers.TLS)
	client := testservers.MongoClient(t, server.URL)
	fresh := func(t *testing.T) *target { return collection(t, client, server.URL) }
	conform(t, fresh)
	overTLS(t, server, fresh)
	t.Run("ADecimalKeepsItsDigits", func(t *testing.T) {
		r, to := start(t), collection(t, client, server.URL)
		r.sinkTo(to, server.URL, "")
		r.publish("src", `{"n":1,"a":[19.90,0.10000000000000001,84.0336134453781513,1e-400]}`)
		r.drained("out")
		if got := to.got()[0].body; !strings.Contains(got, `[19.9,0.1,{"$numberDecimal":"84.0336134453781513"},{"$numberDecimal":"1E-400"}]`) {
			t.Errorf("it is %s", got)
		}
	})
	t.Run("WhatAnIndexCannotHoldIsADeadLetter", func(t *testing.T) {
		r, to := start(t), collection(t, client, server.URL)
		indexes := client.Database("edge").Collection(strings.TrimPrefix(to.keys, "collection: ")).Indexes()
		for field, kind := range map[string]any{"note": "text", "shard": "hashed", "flat": "2d", "place": "2dsphere", "a.0": 1} {
			_, err := indexes.CreateOne(t.Context(), mongo.IndexModel{Keys: bson.M{field: kind}})
			tf.Check(t, err)
		}
		r.sinkTo(to, server.URL, "")
		fields := []string{`"note":"x","language":"ja"`, `"language":7`, `"shard":[1]`, `"flat":[500,500]`, `"flat":["a","b"]`, `"flat":[1]`, `"place":[500,500]`, `"a":[{"0":1}]`}
		for _, field := range fields {
			r.publish("src", `{"n":1,`+field+`}`)
		}
		if s := r.drained("out"); s.Dead != uint64(len(fields)) {
			t.Fatalf("it is %+v", s)
		}
	})
	t.Run("FieldsThatLookLikeInstructionsStayData", func(t *testing.T) {
		r, to := start(t), collection(t, client, server.URL)
		r.sinkTo(to, server.URL, "key: n")
		r.publish("src", `{"n":1,"_id":7,"a":[{"$numberInt":"x"},1.5,null,true],"u":18446744073709551615}`, `{"n":2,"a\u0000":1}`)
		if s := r.drained("out"); s.Dead != 1 {
			t.Fatalf("it is %+v", s)
		}
		got := to.got()[0].body
		for _, want := range []string{`{"_id":"1",`, `"_time":{"$date":`, `"__id":7,"a":[{"$numberInt":"x"},1.5,null,true],"u":{"$numberDecimal":"18446744073709551615"}`} {
			if !strings.Contains(got, want) {
				t.Errorf("%s lacks %s", got, want)
			}
		}
	})
}

func TestAMongoDBReplicaSetLosesNothingWithItsPrimary(t *testing.T) {
	t.Parallel()
	url, members := testservers.MongoReplicaSet(t)
	client := testservers.MongoClient(t, url)
	r, to := start(t), collection(t, client, url)
	r.sinkTo(to, url, "")
	r.publish("src", readings(0, 100, 3)...)
	r.drained("out")
	var hello struct{ Primary string }
	tf.Check(t, client.Database("admin").RunCommand(t.Context(), bson.M{"hello": 1}).Decode(&hello))
	r.publish("src", readings(100, 600, 3)...)
	killed := 0
	for _, member := range members {
		if member.Address == hello.Primary {
			member.Stop()
			killed++
		}
	}
	r.publish("src", readings(600, 700, 3)...)
	r.drained("out")
	wantNumbers(t, arrived(t, to, 700), 0, 700)
	if killed != 1 {
		t.Errorf("%d members were killed", killed)
	}
}

func bulkIndex(api *testservers.BulkAPI) *target {
	return &target{url: api.URL, keys: "index: out", stores: true, poison: wrongType, got: func() (got []message) {
		for _, source := range api.Documents("out") {
			got = append(got, message{body: source})
		}
		return got
	}}
}

func TestElasticsearch(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	conform(t, func(t *testing.T) *target { return bulkIndex(testservers.Bulk(t)) })
	t.Run("AnItemThatIsToldToWaitDoesNotUndoALaterOne", func(t *testing.T) {
		r, api := start(t), testservers.Bulk(t)
		api.Overload(17)
		to := bulkIndex(api)
		r.sinkTo(to, to.url, "key: k")
		r.publish("src", readings(0, 60, 3)...)
		r.drained("out")
		wantNumbers(t, arrived(t, to, 3), 57, 60)
	})
	t.Run("ARequestThatIsTooLargeIsHalved", func(t *testing.T) {
		r, to := start(t), bulkIndex(testservers.Bulk(t))
		r.sinkTo(to, to.url, "")
		large := `{"a":"` + strings.Repeat("x", 600_000) + `"}`
		r.publish("src", large, large, large)
		if s := r.drained("out"); s.Dead != 0 || len(to.got()) != 3 {
			t.Fatalf("it is %+v", s)
		}
	})
}
