// Package elasticsearch writes to an index through the bulk API, which OpenSearch has too.
package elasticsearch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/connector"
	web "github.com/edgectl/edgectl/data/connector/http"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

const maxAnswer = 32 << 20

// Sink returns the sink "elasticsearch".
func Sink() connector.Kind {
	return connector.Kind{Name: "elasticsearch", Schemes: []string{"elasticsearch", "elasticsearchs"}, Stores: true, NewSink: func() connector.SinkSpec { return new(spec) }}
}

type spec struct {
	Index string `json:"index"`
}

func (s *spec) Check(c *connector.Connection) error {
	switch {
	case s.Index == "":
		return connector.Missing("index", "vitals")
	case len(s.Index) > 255 || s.Index != strings.ToLower(s.Index) || strings.ContainsAny(s.Index, `\/*?"<>| ,#:`) || strings.ContainsAny(s.Index[:1], "-_+") || strings.Trim(s.Index, ".") == "":
		return connector.BadKey("index", fleet.Invalid("%q cannot be the name of an index", fleet.Clip(s.Index, 80)).WithHint("use lower-case letters, digits, dots and dashes"))
	}
	_, err := c.Options("pipeline")
	return err
}

func (s *spec) Open(_ context.Context, to connector.Destination) (connector.Writer, error) {
	given := to.Parsed()
	bulk := url.URL{Scheme: "http", Host: to.Address(), Path: strings.TrimSuffix(given.Path, "/") + "/" + s.Index + "/_bulk", RawQuery: given.RawQuery}
	if given.Scheme == "elasticsearchs" {
		bulk.Scheme = "https"
	}
	return writer{web.NewEndpoint(to, bulk)}, nil
}

type writer struct{ *web.Endpoint }

// item is what came of one document.
type item struct {
	ID     string `json:"_id"`
	Status int
	Error  fault
}

type fault struct {
	Type, Reason string
	Cause        *fault `json:"caused_by"`
}

// String has the causes too, since the outermost reason is often just "failed to parse".
func (f *fault) String() string {
	text := f.Type + ": " + f.Reason
	for cause := f.Cause; cause != nil; cause = cause.Cause {
		text += ": " + cause.Reason
	}
	return text
}

// final reports whether the fault is the document's. A closed index or a full cluster answers 400 too.
func (i *item) final() bool {
	switch i.Error.Type {
	case "fail_processor_exception": // a pipeline's own refusal, which comes as a 500
		return true
	case "illegal_argument_exception":
		about := func(words string) bool { return strings.Contains(i.Error.Reason, words) }
		return i.Status == http.StatusBadRequest && !slices.ContainsFunc([]string{"op_type", "write index", "pipeline", "shards open"}, about)
	case "script_exception":
		return i.Error.Reason == "runtime error"
	case "mapper_parsing_exception", "document_parsing_exception", "strict_dynamic_mapping_exception", "mapper_exception":
		return i.Status == http.StatusBadRequest
	}
	return false
}

// appendSource renames a record's own _id, which a document cannot hold.
func appendSource(body, record []byte) []byte {
	if !bytes.Contains(record, []byte(`_id"`)) {
		return append(body, record...)
	}
	body = append(body, '{')
	for key, value := range format.Fields(record) {
		body = append(format.AppendKey(body, connector.StoredName(string(format.Unquote(key)))), value...)
	}
	return append(body, '}')
}

func (w writer) Write(ctx context.Context, messages []*connector.Message) error {
	var body []byte
	places := make(map[string][]int, len(messages))
	for i, m := range messages {
		places[m.Row] = append(places[m.Row], i)
		body = format.AppendText(append(body, `{"index":{"_id":`...), []byte(m.Row))
		body = append(appendSource(append(body, "}}\n"...), m.Body), '\n')
	}
	said, err := w.Post(ctx, http.Header{"Content-Type": {"application/x-ndjson"}}, body, maxAnswer)
	if answer, ok := errors.AsType[*web.Answer](err); ok && answer.Status == http.StatusRequestEntityTooLarge {
		if len(messages) > 1 {
			return w.Write(ctx, messages[:len(messages)/2])
		}
		messages[0].Refusal = err.Error()
		return nil
	} else if err != nil {
		return err
	}
	var result struct{ Items []struct{ Index item } }
	if json.Unmarshal(said, &result) != nil || len(result.Items) != len(messages) {
		return errors.New("the server's answer is not that of the bulk API; check that the url is Elasticsearch's own")
	}
	// OpenSearch puts the items that a pipeline failed or dropped out of order, so
	// each goes by its id. Only those to which a pipeline gave another id go by their order.
	items, others := make([]*item, len(messages)), []*item(nil)
	for i := range result.Items {
		if item := &result.Items[i].Index; len(places[item.ID]) > 0 {
			items[places[item.ID][0]], places[item.ID] = item, places[item.ID][1:]
		} else {
			others = append(others, item)
		}
	}
	for i, m := range messages {
		if items[i] == nil {
			items[i], others = others[0], others[1:]
		}
		switch item := items[i]; {
		case item.Status/100 == 2:
			m.Sent = true
		case item.final():
			m.Refusal = item.Error.String()
		case err == nil:
			err = fmt.Errorf("the server answered %d %s", item.Status, fleet.Clip(item.Error.String(), 300))
		}
	}
	return err
}
