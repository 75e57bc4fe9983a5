package otlp

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"maps"
	"slices"
	"strconv"
	"strings"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/sample"
	"github.com/edgectl/edgectl/data/format"
)

const traceIDSize, spanIDSize = 16, 8

// severities has the numbers of the usual words, syslog's among them.
var severities = map[string]logspb.SeverityNumber{
	"trace": 1, "debug": 5, "info": 9, "information": 9, "informational": 9, "notice": 10, "warn": 13, "warning": 13,
	"err": 17, "error": 17, "crit": 18, "critical": 18, "alert": 19, "emerg": 21, "emergency": 21, "fatal": 21, "panic": 21,
}

func addLogs(out *sample.Batches, logs *logspb.LogsData) {
	for _, byResource := range logs.GetResourceLogs() {
		attributes := byResource.GetResource().GetAttributes()
		resource, service := objectOf(attributes), labelsOf(attributes)[serviceName]
		for _, byScope := range byResource.GetScopeLogs() {
			for _, log := range byScope.GetLogRecords() {
				if out.Exceeded() {
					return
				}
				record := appendLog([]byte{'{'}, log)
				record = sample.AppendTextField(record, "service", service)
				record = sample.AppendTextField(record, "scope", byScope.GetScope().GetName())
				if resource != nil {
					record = append(format.AppendKey(record, "resource"), resource...)
				}
				out.Add(append(record, '}'), timeOf(cmp.Or(log.GetTimeUnixNano(), log.GetObservedTimeUnixNano())))
			}
		}
	}
}

// appendLog adds a log record's own fields to an open object.
func appendLog(dst []byte, log *logspb.LogRecord) []byte {
	switch body := log.GetBody(); body.GetValue().(type) {
	case nil, *commonpb.AnyValue_StringValue:
		dst = format.AppendText(format.AppendKey(dst, "message"), []byte(body.GetStringValue()))
	default:
		dst = appendValue(format.AppendKey(dst, "body"), body)
	}
	severity, number := log.GetSeverityText(), log.GetSeverityNumber()
	if number != 0 {
		severity = cmp.Or(severity, strings.TrimPrefix(number.String(), "SEVERITY_NUMBER_"))
		dst = strconv.AppendInt(format.AppendKey(dst, "severity_number"), int64(number), 10)
	}
	dst = sample.AppendTextField(dst, "severity", severity)
	dst = sample.AppendTextField(dst, "event_name", log.GetEventName())
	dst = sample.AppendTextField(dst, "trace_id", idText(log.GetTraceId(), traceIDSize))
	dst = sample.AppendTextField(dst, "span_id", idText(log.GetSpanId(), spanIDSize))
	if len(log.GetAttributes()) > 0 {
		dst = appendObject(format.AppendKey(dst, "attributes"), log.GetAttributes())
	}
	return dst
}

// idText returns an id in hex. OTLP's JSON has it so already, which protojson took for base64, making it half as long again.
func idText(id []byte, size int) string {
	if len(id) == size*3/2 {
		return strings.ToLower(base64.StdEncoding.EncodeToString(id))
	}
	return hex.EncodeToString(id)
}

// outgoingLog is a message as a log record.
type outgoingLog struct {
	message *connector.Message
	origin  origin
	record  *logspb.LogRecord
}

// newLog is the reverse of addLogs, and takes any other record too: a field with no meaning of its own is an attribute.
func newLog(m *connector.Message, fields sample.Fields, stream string) outgoingLog {
	log := &logspb.LogRecord{TimeUnixNano: nanosOf(m.Time), ObservedTimeUnixNano: nanosOf(m.Time), Body: takeBody(fields)}
	log.SeverityText = fields.TakeText("severity")
	if log.SeverityText == "" {
		log.SeverityText = fields.TakeText("level")
	}
	log.SeverityNumber = severities[strings.ToLower(log.SeverityText)]
	if n, err := strconv.ParseInt(string(fields["severity_number"]), 10, 8); err == nil {
		log.SeverityNumber = logspb.SeverityNumber(n)
		delete(fields, "severity_number")
	}
	log.EventName = fields.TakeText("event_name")
	log.TraceId, log.SpanId = takeID(fields, "trace_id", traceIDSize), takeID(fields, "span_id", spanIDSize)
	from := origin{bot: m.Bot, attributes: string(fields.TakeObject("resource")), scope: fields.TakeText("scope")}
	from.service = cmp.Or(fields.TakeText("service"), stream)
	attributes := membersOf(fields.TakeObject("attributes"))
	maps.Copy(attributes, fields)
	log.Attributes = attributesOf(attributes)
	return outgoingLog{m, from, log}
}

// takeBody gives a record with no message its own JSON for one, since a viewer shows little else.
func takeBody(fields sample.Fields) *commonpb.AnyValue {
	for _, name := range []string{"message", "body", "msg"} {
		if value := fields[name]; value != nil {
			delete(fields, name)
			return valueOf(value)
		}
	}
	whole := []byte{'{'}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		whole = append(format.AppendKey(whole, name), fields[name]...)
	}
	return textValue(string(whole) + "}")
}

func takeID(fields sample.Fields, name string, size int) []byte {
	id, err := hex.DecodeString(sample.LabelText(fields[name]))
	if err != nil || len(id) != size {
		return nil
	}
	delete(fields, name)
	return id
}

func logsRequest(logs []outgoingLog) *logspb.LogsData {
	request := new(logspb.LogsData)
	groups := map[origin]*logspb.ScopeLogs{}
	for _, log := range logs {
		group := groups[log.origin]
		if group == nil {
			group = &logspb.ScopeLogs{Scope: &commonpb.InstrumentationScope{Name: log.origin.scope}}
			groups[log.origin] = group
			request.ResourceLogs = append(request.ResourceLogs, &logspb.ResourceLogs{Resource: log.origin.resource(), ScopeLogs: []*logspb.ScopeLogs{group}})
		}
		group.LogRecords = append(group.LogRecords, log.record)
	}
	return request
}
