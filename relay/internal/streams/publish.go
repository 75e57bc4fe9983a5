package streams

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/share"
)

func allowPublish(caller *gateway.Caller, stream string) error {
	if err := Allow(caller, stream); err != nil {
		return err
	}
	return fleet.CheckStreamName(stream)
}

func (s *Service) servePublish(w http.ResponseWriter, r *http.Request, in *PublishInput) error {
	published, err := s.Publish(w, r, in, "")
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(published)
	return nil
}

// Publish stores the records in a request's body, and leaves the answer to its caller.
// With reply, the body must be one record, and readers are told that name with it.
func (s *Service) Publish(w http.ResponseWriter, r *http.Request, in *PublishInput, reply string) (*fleet.Published, error) {
	caller := gateway.CallerOf(r.Context())
	if err := allowPublish(caller, in.Stream); err != nil {
		return nil, err
	}
	options, err := s.optionsOf(in, r.Header.Get("Content-Type"))
	if err != nil {
		return nil, err
	}
	peer := share.NewPeer(w)
	memory := s.publishing.Claim(caller.By, peer)
	defer memory.Release()
	body, err := readBody(r, peer, memory)
	if err != nil {
		return nil, err
	}
	records, err := s.parseInTurn(r, in.Stream, body, options)
	if err != nil {
		return nil, err
	} else if reply != "" && len(records.records) != 1 {
		return nil, fleet.Invalid("a request is one record, and this is %d", len(records.records))
	}
	j, err := s.writable(in.Stream)
	if err != nil {
		return nil, err
	}
	records.bot = writerOf(caller)
	write := &write{batches: records.batches(nil)}
	write.batches[0].Reply = reply
	if in.Key != "" {
		write.key = newKey(digest(append(body, reply+in.reading()...)), caller.By, in.Key)
	}
	if err := j.submit(write).wait(); err != nil {
		if fleet.AsProblem(err).Status == http.StatusInsufficientStorage {
			w.Header().Set("Retry-After", "10")
		}
		return nil, err
	}
	return &fleet.Published{
		Stream: j.name, Records: len(records.records), FirstSeq: write.first, LastSeq: write.last, Repeat: write.repeat,
		Untimed: records.untimed.count, UntimedExample: records.untimed.example,
	}, nil
}

func tooLarge(what string) error {
	return fleet.Problemf(http.StatusRequestEntityTooLarge, "the request has more than the limit of %s", what).
		WithHint("nothing was stored; send it in parts, as `edgectl streams publish` does")
}

// readBody unpacks a body only once all of it has arrived, so that a sender who stalls holds no more than twice what it sent.
func readBody(r *http.Request, peer *share.Peer, memory *share.Claim) ([]byte, error) {
	encoding, limit := strings.ToLower(r.Header.Get("Content-Encoding")), int64(fleet.MaxBatch)
	switch {
	case r.ContentLength > fleet.MaxBatch:
		return nil, tooLarge(fmt.Sprintf("%d MiB", fleet.MaxBatch>>20))
	case encoding == "gzip":
		limit *= 2
	case encoding != "" && encoding != "identity":
		return nil, fleet.Problemf(http.StatusUnsupportedMediaType, "the body is encoded as %q", fleet.Clip(encoding, 40)).WithHint("send it plain, or as gzip")
	}
	body, err := gateway.ReadBody(r, peer, memory, limit)
	if err == nil && encoding == "gzip" && int64(len(body)) <= limit {
		body, err = gunzip(r.Context(), memory, body)
		err = gateway.Unreadable(r, err)
	}
	if err == nil && len(body) > fleet.MaxBatch {
		return nil, tooLarge(fmt.Sprintf("%d MiB", fleet.MaxBatch>>20))
	}
	return body, err
}

func gunzip(ctx context.Context, memory *share.Claim, packed []byte) ([]byte, error) {
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return memory.ReadAll(ctx, unpacked, fleet.MaxBatch+1)
}

// parseInTurn is parse, once it is the caller's turn if the body is large.
func (s *Service) parseInTurn(r *http.Request, stream string, body []byte, options format.Options) (records *intake, fault error) {
	if len(body) <= quickBody {
		return s.parse(stream, body, options)
	}
	err := s.withScratch(r.Context(), gateway.CallerOf(r.Context()).By, func(buffer []byte) []byte {
		records, fault = s.parse(stream, body, options)
		return buffer
	})
	return records, cmp.Or(err, fault)
}

// parse returns a body's records, or the first fault in them.
func (s *Service) parse(stream string, body []byte, options format.Options) (*intake, error) {
	in, size := &intake{time: time.Now()}, 0
	in.holdTo(s.Settings(stream), nil)
	for timed, err := range format.SplitTimed(body, options) {
		if _, placed := errors.AsType[*format.RecordError](err); placed {
			return nil, fleet.Invalid("%v", err).WithHint("nothing was stored")
		} else if err != nil {
			return nil, fleet.Invalid("the body could not be read: %v", err)
		}
		size += len(timed.Record)
		if size > fleet.MaxBatch {
			return nil, tooLarge(fmt.Sprintf("%d MiB as JSON", fleet.MaxBatch>>20))
		} else if len(in.records) == fleet.MaxBatchRecords {
			return nil, tooLarge(fmt.Sprintf("%d records", fleet.MaxBatchRecords))
		}
		if err := in.add(timed.Record, timed.Time); err != nil {
			return nil, fleet.Problemf(http.StatusUnprocessableEntity, "record %d does not meet the schema of %s: %v", len(in.records)+1, stream, err).
				WithHint("nothing was stored")
		}
	}
	if len(in.records) == 0 {
		return nil, fleet.Invalid("the body has no record").WithHint("send a JSON object, an array of them, or JSON Lines")
	}
	return in, nil
}
