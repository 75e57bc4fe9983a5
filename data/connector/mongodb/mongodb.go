// Package mongodb writes to a collection of a MongoDB server or replica set.
package mongodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
)

// finalCodes are the server's errors that are a document's own.
var finalCodes = []int{
	2, 15, 52, 56, 57, // BadValue, Overflow, and names with a $, with nothing or with a dot
	121, 10334, 11000, // DocumentValidationFailure, BSONObjectTooLarge and DuplicateKey
	171, 16746, 17280, // no index takes parallel arrays, an ambiguous path, or on old servers a long key
	16766,        // a hashed index takes no array
	17261, 17262, // a text index reads the field "language", and knows only some
	13026, 13027, 13067, 13068, 16755, 16756, 16804, // a geospatial index takes only a valid location
}

// Sink returns the sink "mongodb".
func Sink() connector.Kind {
	return connector.Kind{Name: "mongodb", Schemes: []string{"mongodb", "mongodbs"}, Stores: true, NewSink: func() connector.SinkSpec { return new(spec) }}
}

type spec struct {
	Collection string `json:"collection"`
}

func database(c *connector.Connection) string { return strings.TrimPrefix(c.Parsed().Path, "/") }

func (s *spec) Check(c *connector.Connection) error {
	switch {
	case s.Collection == "":
		return connector.Missing("collection", "vitals")
	case len(s.Collection) > 200 || strings.ContainsAny(s.Collection, "$\x00") || strings.HasPrefix(s.Collection, "system."):
		return connector.BadKey("collection", fleet.Invalid("%q cannot be the name of a collection", fleet.Clip(s.Collection, 80)).WithHint("leave out $, and do not begin with system"))
	case database(c) == "":
		return fleet.Invalid("the connection's url names no database").WithHint("write it like mongodb://db.internal/hospital")
	}
	_, err := c.Options("replicaSet", "authSource", "directConnection", "tls", "host")
	return err
}

type dialer struct{ connector.Destination }

func (d dialer) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	return connector.DialTLS(ctx, d.Env, d.Connection, address, d.Scheme() == "mongodbs" || d.Parsed().Query().Get("tls") == "true")
}

func (s *spec) Open(ctx context.Context, to connector.Destination) (connector.Writer, error) {
	given := to.Parsed().Query()
	settings := options.Client().SetHosts(append(to.Addresses(), given["host"]...)).SetDialer(dialer{to}).
		SetAppName("edgectl").SetDirect(given.Get("directConnection") == "true").SetServerSelectionTimeout(connector.DialTimeout).
		// Anything less could be rolled back when the primary fails.
		SetWriteConcern(&writeconcern.WriteConcern{W: "majority", Journal: new(true)})
	if given.Has("replicaSet") {
		settings.SetReplicaSet(given.Get("replicaSet"))
	}
	if user, password := to.Login(); user != "" {
		settings.SetAuth(options.Credential{Username: user, Password: password, AuthSource: cmp.Or(given.Get("authSource"), database(to.Connection))})
	}
	client, err := mongo.Connect(settings)
	if err != nil {
		return nil, err
	}
	w := writer{client.Database(database(to.Connection)).Collection(s.Collection)}
	if err := client.Ping(ctx, nil); err != nil {
		_ = w.Close()
		return nil, fmt.Errorf("connect to %s: %w", to.Connection, err)
	}
	return w, nil
}

type writer struct{ collection *mongo.Collection }

func (w writer) Write(ctx context.Context, messages []*connector.Message) error {
	var models []mongo.WriteModel
	var sent []*connector.Message
	for _, m := range messages {
		doc, err := document(m)
		if err != nil {
			m.Refusal = err.Error()
			continue
		}
		models = append(models, mongo.NewReplaceOneModel().SetFilter(bson.D{{Key: "_id", Value: m.Row}}).SetReplacement(doc).SetUpsert(true))
		sent = append(sent, m)
	}
	if len(sent) == 0 {
		return nil
	}
	// The write is ordered, so it stops at the first document that fails.
	_, err := w.collection.BulkWrite(ctx, models)
	if bulk, ok := errors.AsType[mongo.BulkWriteException](err); ok && bulk.WriteConcernError == nil && len(bulk.WriteErrors) > 0 && slices.Contains(finalCodes, bulk.WriteErrors[0].Code) {
		first := bulk.WriteErrors[0]
		sent[first.Index].Refusal, sent = fmt.Sprintf("error %d: %s", first.Code, first.Message), sent[:first.Index]
	} else if err != nil {
		return fmt.Errorf("write to the collection %q: %w", w.collection.Name(), err)
	}
	for _, m := range sent {
		m.Sent = true
	}
	return nil
}

func (w writer) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return w.collection.Database().Client().Disconnect(ctx)
}
