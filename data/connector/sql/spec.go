package sql

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
)

const (
	// Each row of the overlap takes eight bytes of the position.
	defaultOverlap = 10_000
	maxOverlap     = 50_000
	// maxRemembered is how many rows are read ahead of an open transaction. Each takes the same.
	maxRemembered = 100_000
	maxKey        = 8
)

type spec struct {
	dialects   dialects
	Connection string             `json:"connection"`
	Table      string             `json:"table"`
	Cursor     string             `json:"cursor"`
	Key        connector.List     `json:"key"`
	Columns    connector.List     `json:"columns"`
	Every      connector.Duration `json:"every"`
	Overlap    int                `json:"overlap"`
	Start      connector.Start    `json:"start"`
}

// checkTable checks the key table of a collector or a sink.
func checkTable(name string) error {
	if name == "" {
		return connector.Missing("table", "orders")
	}
	if slices.Contains(strings.Split(name, "."), "") || strings.ContainsRune(name, 0) {
		return connector.BadKey("table", fleet.Invalid("%q is not the name of a table", fleet.Clip(name, 80)).WithHint("write it like orders or sales.orders, without quotes"))
	}
	return nil
}

func (s *spec) Check() ([]string, error) {
	fault := checkTable(s.Table)
	switch {
	case fault != nil:
	case s.Cursor == "":
		fault = connector.Missing("cursor", "updated_at")
	case len(s.Key) > maxKey:
		fault = connector.BadKey("key", fleet.Invalid("key has more than the limit of %d columns", maxKey).WithHint("name the table's primary key"))
	case s.Overlap < 0 || s.Overlap > maxOverlap:
		fault = connector.BadKey("overlap", fleet.Invalid("overlap is not between 0 and %d", maxOverlap).WithHint("it is how many of the last rows are looked at again"))
	}
	return connector.Uses(s.Connection, fault, s.Every.AtLeast("every", 10*time.Millisecond))
}

func (s *spec) Open(ctx context.Context, env connector.Env, saved []byte) (pipe.Source, error) {
	at, err := connector.Resume[position](saved)
	if err != nil {
		return nil, err
	}
	c, dialect, err := s.dialects.find(env, "sql", s.Connection)
	if err != nil {
		return nil, err
	}
	db, err := dialect.open(ctx, env, c, true)
	if err != nil {
		return nil, err
	}
	src := &source{spec: s, table: table{Dialect: dialect, db: db}, limit: firstPage, moved: true}
	src.pauses = await.Backoff{First: min(firstPause, time.Duration(s.Every)), Longest: time.Duration(s.Every)}
	if err := src.resume(ctx, at); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("read the table %q: %w", s.Table, err)
	}
	return src, nil
}
