package sinks

import (
	"context"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
)

// writer is where a sink writes. It settles parcels as a connector.Writer does messages.
type writer interface {
	write(ctx context.Context, parcels []*parcel) error
	Close() error
}

type outsideWriter struct{ connector.Writer }

func (w outsideWriter) write(ctx context.Context, parcels []*parcel) error {
	messages := make([]*connector.Message, len(parcels))
	for i, p := range parcels {
		messages[i] = &p.Message
	}
	return w.Write(ctx, messages)
}

// streamWriter stores, with the records, how far it has come in the stream that they are from. So each lands once.
type streamWriter struct {
	*sink
	at copied
}

type copied struct {
	From    string `json:"from"`
	Through uint64 `json:"through"`
}

func (k *sink) openStream(ctx context.Context) (writer, error) {
	stored, err := k.Streams.Position(ctx, k.spec.Stream, prefix+k.name)
	if err != nil {
		return nil, err
	}
	at, err := connector.Resume[copied](stored)
	if at.From != k.spec.From {
		at = copied{From: k.spec.From}
	}
	return &streamWriter{k, at}, err
}

func (w *streamWriter) write(ctx context.Context, parcels []*parcel) error {
	var b pipe.Batch
	at := w.at
	for _, p := range parcels {
		if p.uri != "" || p.record.Seq > at.Through {
			b.AddAt(p.Body, p.record.Time)
			at.Through = p.record.Seq
		}
	}
	b.Position = connector.Position(&at)
	if len(b.Records) > 0 {
		if err := w.Streams.Append(ctx, w.spec.Stream, prefix+w.name, &b); err != nil {
			return err
		}
	}
	w.at = at
	for _, p := range parcels {
		p.Sent = true
	}
	return nil
}

func (*streamWriter) Close() error { return nil }
