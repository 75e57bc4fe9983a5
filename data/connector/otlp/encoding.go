package otlp

import (
	"bytes"
	"encoding/json"
	"iter"
	"net/http"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/edgectl/edgectl/fleet"
)

// encoding is the media type of a request, and of its answer.
type encoding string

const (
	asProtobuf encoding = "application/x-protobuf"
	asJSON     encoding = "application/json"
)

const (
	// maxMessages bounds the messages inside a request, such as records, attributes and values. Two bytes make one, which takes up to 200 in memory.
	maxMessages = 500_000
	maxDepth    = 100
)

// The fields of the messages Status, Export…ServiceResponse and Export…PartialSuccess.
const (
	statusMessage   = 2
	responsePartial = 1
	partialRejected = 1
	partialMessage  = 2
)

var byteOrderMark = []byte("\ufeff")

func (e encoding) unmarshal(body []byte, into proto.Message) error {
	var err error
	switch e {
	case asProtobuf:
		if countMessages(body, into.ProtoReflect().Descriptor(), maxDepth) > maxMessages {
			return tooLarge("%d protobuf messages", maxMessages)
		}
		err = proto.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxDepth}.Unmarshal(body, into)
	case asJSON:
		if bytes.Count(body, []byte("{")) > maxMessages {
			return tooLarge("%d JSON objects", maxMessages)
		}
		err = protojson.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxDepth}.Unmarshal(bytes.TrimPrefix(body, byteOrderMark), into)
	default:
		return fleet.Problemf(http.StatusUnsupportedMediaType, "the body's type is not known").WithHint("set Content-Type to %s or %s", asProtobuf, asJSON)
	}
	if err != nil {
		return fleet.Invalid("the body is not valid OTLP: %s", fleet.Clip(err.Error(), 300)).WithHint("nothing was stored")
	}
	return nil
}

// countMessages counts a message and those in it, without building them.
func countMessages(data []byte, of protoreflect.MessageDescriptor, depth int) int {
	count := 1
	for number, value := range wireFields(data, protowire.BytesType) {
		if field := of.Fields().ByNumber(number); field != nil && field.Message() != nil && depth > 0 {
			count += countMessages(value, field.Message(), depth-1)
		}
	}
	return count
}

// wireFields yields the fields of one wire type, up to the first fault. Those of BytesType come without their length.
func wireFields(message []byte, want protowire.Type) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for data := message; len(data) > 0; {
			number, wireType, size := protowire.ConsumeField(data)
			if size < 0 {
				return
			}
			_, _, tagSize := protowire.ConsumeTag(data)
			value := data[tagSize:size]
			if wireType == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			if wireType == want && !yield(number, value) {
				return
			}
			data = data[size:]
		}
	}
}

// wireField returns the first such field, or nil.
func wireField(message []byte, want protowire.Number, wireType protowire.Type) []byte {
	for number, value := range wireFields(message, wireType) {
		if number == want {
			return value
		}
	}
	return nil
}

// answer writes an empty response, or a Status that says what is wrong.
func (e encoding) answer(w http.ResponseWriter, failure error) {
	status, message := http.StatusOK, ""
	if failure != nil {
		status, message = fleet.AsProblem(failure).Status, fleet.PrintableLine(failure.Error())
	}
	if e != asProtobuf {
		e = asJSON
	}
	w.Header().Set("Content-Type", string(e))
	w.WriteHeader(status)
	if e == asJSON {
		_ = json.NewEncoder(w).Encode(struct {
			Message string `json:"message,omitempty"`
		}{message})
	} else if failure != nil {
		_, _ = w.Write(protowire.AppendString(protowire.AppendTag(nil, statusMessage, protowire.BytesType), message))
	}
}

// partialSuccess returns how many records or points a successful answer says were rejected, and why.
func partialSuccess(response []byte) (rejected uint64, reason string) {
	partial := wireField(response, responsePartial, protowire.BytesType)
	rejected, _ = protowire.ConsumeVarint(wireField(partial, partialRejected, protowire.VarintType))
	return rejected, string(wireField(partial, partialMessage, protowire.BytesType))
}
