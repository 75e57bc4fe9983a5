package streams_test

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// openUpload is a trickle whose batches the test makes.
type openUpload struct {
	transport.Stream
	t       testing.TB
	bundler wire.Bundler
}

func (u *uploader) open() *openUpload {
	link, err := u.host.Linked(u.T.Context())
	tf.Check(u.T, err)
	stream, err := link.Conn.Open(u.T.Context(), wire.UploadPath)
	tf.Check(u.T, err)
	u.T.Cleanup(func() { _ = stream.Close() })
	tf.Check(u.T, wire.Write(stream, &wire.Upload{Clock: time.Now(), Bundles: true, Trickles: true}))
	return &openUpload{Stream: stream, t: u.T}
}

func (o *openUpload) send(b *wire.Batch) {
	_, err := o.Write(o.bundler.Append(nil, [][]byte{wire.Append(nil, b)}))
	tf.Check(o.t, err)
}

func (o *openUpload) outcomes() (outcomes []wire.Outcome) {
	for receipts := wire.NewReader(o, wire.ReceiptKinds, 1<<16); ; {
		frame, err := receipts.Next()
		if errors.Is(err, io.EOF) {
			return outcomes
		}
		tf.Check(o.t, err)
		receipt := frame.(*wire.Receipt)
		outcomes = append(outcomes, slices.Repeat([]wire.Outcome{receipt.Outcome}, 1+receipt.Further)...)
	}
}

func TestAnOpenUploadIsStoredAsItComesAndAnsweredAtItsFirstFailure(t *testing.T) {
	u := startUploader(t)
	const a, b = `{"patient":"a"}`, `{"patient":"b"}`
	upload := u.open()
	upload.send(numbered(1, a))
	u.AwaitRecords("vitals", 1)
	upload.send(numbered(1, a))
	upload.send(numbered(2, b, `{"bpm":1}`))
	tf.Await(t, "the dead letter", func() bool { return u.Relay.Streams().List(admin)[1].Dead == 1 })

	stray := numbered(3, a)
	stray.Stream = "other"
	upload.send(stray)
	if got := upload.outcomes(); !slices.Equal(got, []wire.Outcome{wire.Stored, wire.Stored, wire.Stored, wire.Refused}) {
		t.Errorf("the outcomes are %v", got)
	}
	holds(t, read(t, u.Client, "vitals", client.ReadOptions{}), a, b)
}

func TestAnUploadWithADamagedBundleIsRefused(t *testing.T) {
	upload := startUploader(t).open()
	tf.Check(t, wire.Write(upload, &wire.Bundle{Size: wire.MaxBundle + 1}))
	_, err := io.ReadAll(upload)
	if refusal, ok := errors.AsType[*transport.StatusError](err); !ok || refusal.Code != http.StatusBadRequest {
		t.Errorf("the answer is %v", err)
	}
}

func TestBatchesWhoseReceiptWasLostDoNotBringADeletedStreamBack(t *testing.T) {
	u := startUploader(t)
	const a, b = `{"patient":"a"}`, `{"patient":"b"}`
	u.open().send(numbered(1, a))
	u.AwaitRecords("vitals", 1)
	u.MustApply("streams: {other: {}}")
	_, err := u.DeleteStream(t.Context(), "vitals", false)
	tf.Check(t, err)
	u.RestartRelay()

	if got := u.send(0, numbered(1, a)); got[0] != wire.Stored {
		t.Errorf("the outcome is %v", got)
	}
	if names, _ := u.Relay.Streams().Names(); slices.Contains(names, "vitals") {
		t.Error("the stream is back")
	}
	u.send(0, numbered(1, a), numbered(2, b))
	holds(t, read(t, u.Client, "vitals", client.ReadOptions{}), b)
}
