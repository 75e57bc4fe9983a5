package metrics

import (
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

func (sc *scrape) streams() error {
	all, err := list[fleet.Stream](sc, "list-streams")
	for _, s := range all {
		if streams.AllowWhole(sc.caller, s.Name) != nil {
			continue // it is listed without its counts
		}
		labels, measures := []string{"stream", s.Name}, sc.MeasureStream(s.Name)
		sc.Counter("stream_received_records_total", "Records that the stream has stored, as its last _seq.", float64(s.LastSeq), labels...)
		sc.Gauge("stream_records", "Records that the stream holds.", float64(s.Records), labels...)
		sc.Gauge("stream_bytes", "The stream's size in the store.", float64(s.Bytes), labels...)
		sc.Gauge("stream_quota_bytes", "The stream's quota.", float64(s.Quota), labels...)
		sc.Gauge("stream_full", "1 while the stream refuses records for want of room.", OneIf(measures.Full), labels...)
		sc.Gauge("stream_backlog_records", "Records that the stream's slowest reader has yet to read.", float64(s.Backlog), labels...)
		sc.Counter("stream_gaps_total", "Times that data had vanished unread, at a source or from the relay's disk.", float64(s.Gaps), labels...)
		sc.Counter("stream_lost_records_total", "Records that damage to the relay's disk has taken.", float64(s.Lost), labels...)
		sc.Gauge("stream_held_dead_letters", "Dead letters that the stream holds.", float64(s.Dead), labels...)
		sc.Counter("stream_dead_letters_total", "Dead letters that the stream has had.", float64(measures.DeadLetters), labels...)
		if s.Last != nil {
			sc.Gauge("stream_last_record_timestamp_seconds", "When the stream's newest record arrived.", unixSeconds(*s.Last), labels...)
		}
		sc.lake(s.Name)
	}
	return err
}

func (sc *scrape) lake(stream string) {
	m, found := sc.MeasureLake(stream)
	if !found {
		return
	}
	labels := []string{"stream", stream}
	sc.Gauge("lake_files", "Parquet files that can be read.", float64(m.Files), labels...)
	sc.Gauge("lake_rows", "Rows in those files.", float64(m.Rows), labels...)
	sc.Gauge("lake_bytes", "The size of those files.", float64(m.Bytes), labels...)
	sc.Gauge("lake_pending_records", "Records that wait to be written to the lake.", float64(m.Pending), labels...)
	sc.Gauge("lake_pending_age_seconds", "For how long records have waited to be written to the lake.", m.Waited.Seconds(), labels...)
	sc.Gauge("lake_failing", "1 while the lake cannot be written.", OneIf(m.Failing), labels...)
	sc.Gauge("lake_faulty_files", "Files that are known to be damaged or missing.", float64(m.Faults), labels...)
}

func (sc *scrape) sinks() error {
	all, err := list[fleet.Sink](sc, "list-sinks")
	for _, s := range all {
		labels := []string{"sink", s.Name}
		sc.Gauge("sink_failing", "1 while the sink cannot deliver.", OneIf(s.State == fleet.SinkFailing), labels...)
		sc.Gauge("sink_lag_records", "Records or changes that the sink has yet to deal with.", float64(s.Lag), labels...)
		sc.Counter("sink_sent_records_total", "Records that the sink has delivered.", float64(s.Sent), labels...)
		sc.Counter("sink_dropped_records_total", "Records that the sink's where has left out, or that its target has no use for.", float64(s.Dropped), labels...)
		sc.Counter("sink_dead_letters_total", "Dead letters that the sink has made.", float64(s.Dead), labels...)
		sc.Counter("sink_missed_records_total", "Changes of entities that were dropped unread, and records that a target rejected without naming them.", float64(s.Missed), labels...)
		if s.Last != nil {
			sc.Gauge("sink_last_sent_timestamp_seconds", "When the sink last delivered.", unixSeconds(*s.Last), labels...)
		}
	}
	return err
}
