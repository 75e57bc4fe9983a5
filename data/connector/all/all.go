// Package all lists every connector, for a program that wants them all.
package all

import (
	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/amqp"
	"github.com/edgectl/edgectl/data/connector/elasticsearch"
	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/data/connector/http"
	"github.com/edgectl/edgectl/data/connector/journald"
	"github.com/edgectl/edgectl/data/connector/kafka"
	"github.com/edgectl/edgectl/data/connector/metrics"
	"github.com/edgectl/edgectl/data/connector/mongodb"
	"github.com/edgectl/edgectl/data/connector/mqtt"
	"github.com/edgectl/edgectl/data/connector/otlp"
	"github.com/edgectl/edgectl/data/connector/prometheus"
	"github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/data/connector/sql/mysql"
	"github.com/edgectl/edgectl/data/connector/sql/postgres"
	"github.com/edgectl/edgectl/data/connector/sql/sqlite"
	"github.com/edgectl/edgectl/data/connector/sql/sqlserver"
	"github.com/edgectl/edgectl/data/connector/syslog"
)

// Kinds returns every kind of source and of sink.
func Kinds() connector.Kinds {
	return connector.Kinds{
		file.Kind(), journald.Kind(), metrics.Kind(), http.Kind(), mqtt.Kind(), amqp.Kind(), kafka.Kind(),
		syslog.Kind(), prometheus.Kind(), otlp.Kind(),
		sql.Kind(postgres.Dialect(), mysql.Dialect(), sqlserver.Dialect(), sqlite.Dialect()),

		http.Sink(), kafka.Sink(), mqtt.Sink(), amqp.Sink(), mongodb.Sink(), elasticsearch.Sink(), prometheus.Sink(), otlp.Sink(),
		sql.Sink(postgres.SinkDialect(), mysql.SinkDialect(), sqlserver.SinkDialect(), sqlite.SinkDialect()),
	}
}
