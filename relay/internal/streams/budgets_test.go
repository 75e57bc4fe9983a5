package streams_test

import (
	"encoding/binary"
	"io"
	"net/http"
	"slices"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

func TestUploadsThatAnnounceLargeBatchesAndStallHoldUpNoOther(t *testing.T) {
	u := startUploader(t)
	link, err := u.host.Linked(t.Context())
	tf.Check(t, err)
	ended := make(chan error, 16)
	for range cap(ended) {
		body, send := io.Pipe()
		defer send.Close()
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, transport.Origin+wire.UploadPath, body)
		go func() {
			response, err := link.Conn.RoundTrip(request)
			if err == nil {
				err = response.Body.Close()
			}
			ended <- err
		}()
		_, err := send.Write(binary.BigEndian.AppendUint32(nil, wire.MaxBatchFrame))
		tf.Check(t, err)
	}
	if got := u.send(0, numbered(1, `{}`)); !slices.Equal(got, []wire.Outcome{wire.Stored}) || len(ended) > 0 {
		t.Errorf("the batch is %v, after %d of the others ended", got, len(ended))
	}
}
