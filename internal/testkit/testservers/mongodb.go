package testservers

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func mongod(t testing.TB, with []Option, more ...string) *Process {
	t.Helper()
	server, p := testnet.Need(t, "mongod"), newProcess(t, with...)
	p.must(os.Mkdir(p.path("data"), 0o755))
	if p.CA != "" {
		more = append(more, "--tlsMode", "allowTLS", "--tlsCertificateKeyFile", p.path(keyFile), "--tlsCAFile", p.path(certificateFile), "--tlsAllowConnectionsWithoutCertificates")
	}
	p.launch(func() *exec.Cmd {
		return exec.Command(server, append([]string{"--dbpath", p.path("data"), "--bind_ip", "127.0.0.1", "--port", p.port, "--nounixsocket",
			"--wiredTigerCacheSizeGB", "0.25", "--setParameter", "diagnosticDataCollectionEnabled=false"}, more...)...)
	})
	return p
}

// MongoClient returns a client that ends with the test.
func MongoClient(t testing.TB, url string) *mongo.Client {
	t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(url).SetServerSelectionTimeout(2 * time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = client.Disconnect(ctx)
	})
	return client
}

// MongoDB starts one server, whose user may do anything in the database edge.
func MongoDB(t testing.TB, with ...Option) *Process {
	t.Helper()
	p := mongod(t, with, "--auth")
	// A server with no users lets loopback make the first.
	p.must(MongoClient(t, "mongodb://"+p.Address).Database("admin").RunCommand(t.Context(), bson.D{
		{Key: "createUser", Value: "edge"}, {Key: "pwd", Value: Password}, {Key: "roles", Value: bson.A{"root"}},
	}).Err())
	p.setURL("mongodb", "/edge").URL += "?authSource=admin"
	p.SecureURL = loginURL("mongodbs", p.Address, "/edge") + "?authSource=admin"
	return p
}

// MongoReplicaSet starts three servers, and returns them with the URL of their set.
func MongoReplicaSet(t testing.TB) (url string, members []*Process) {
	t.Helper()
	var addresses []string
	var config bson.A
	for i := range 3 {
		p := mongod(t, nil, "--replSet", "edge", "--oplogSize", "16")
		members, addresses, config = append(members, p), append(addresses, p.Address), append(config, bson.M{"_id": i, "host": p.Address})
	}
	set := bson.M{"_id": "edge", "members": config, "settings": bson.M{"heartbeatIntervalMillis": 500}}
	members[0].must(MongoClient(t, "mongodb://"+addresses[0]+"/?directConnection=true").Database("admin").RunCommand(t.Context(), bson.M{"replSetInitiate": set}).Err())
	return "mongodb://" + strings.Join(addresses, ",") + "/edge?replicaSet=edge", members
}
