// Bench builds edgectl and measures it beside its peers, in one run and in alternation.
//
//	go run ./bench [-quick] [-o json] [NAME...]
//
// A ratio above 1 means that edgectl is better. docs/performance.md has the method.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/olekukonko/tablewriter"
	"github.com/spf13/pflag"
)

// benchmarks are what can be measured.
func benchmarks() map[string]func(*bench) error {
	return map[string]func(*bench) error{
		"live":       live,
		"durable":    durable,
		"cluster":    cluster,
		"cli":        commandLine,
		"transports": transports,
		"callers":    callers,
		"idle":       idle,
		"files":      files,
		"backlog":    backlog,
		"collectors": collectors,
		"commands":   commands,
		"console":    console,
		"deploy":     deploy,
		"device":     device,
		"entities":   entities,
		"fleet":      largeFleet,
		"flows":      flows,
		"frugal":     isolated("frugal"),
		"groups":     groupSizes,
		"ingest":     ingest,
		"jobs":       export,
		"lossy":      isolated("lossy"),
		"queue":      queue,
		"rules":      localAction,
		"scale":      scale,
		"search":     search,
		"sync":       syncTrees,
		"takeover":   takeover,
		"training":   training,
		"upgrade":    upgrade,
	}
}

// builtVersion is that of the edgectl that is measured. nextVersion is as long, so that it can be written over it.
const builtVersion, nextVersion = "1.0.0-bench", "1.0.1-bench"

// row is one measurement.
type row struct {
	Name     string  `json:"name"`
	Unit     string  `json:"unit"`
	Ours     float64 `json:"ours"`
	Peer     float64 `json:"peer"`
	PeerName string  `json:"peer_name"`
	Ratio    float64 `json:"ratio"`
	// Target is the least ratio that must be reached, if there is one.
	Target float64 `json:"target,omitempty"`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if len(os.Args) > 2 && os.Args[1] == childFlag {
		err = child(ctx, os.Args[2], os.Args[3:])
	} else {
		err = run(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	quick := pflag.Bool("quick", false, "measure briefly")
	format := pflag.StringP("output", "o", "text", "text or json")
	args := slices.Clone(os.Args[1:])
	if at := slices.Index(args, "-quick"); at >= 0 {
		args[at] = "--quick"
	}
	_ = pflag.CommandLine.Parse(args) // it exits on an error
	known, names := slices.Sorted(maps.Keys(benchmarks())), pflag.Args()
	if len(names) == 0 {
		names = known
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("there is no benchmark %q; there are %s", name, strings.Join(known, ", "))
		}
	}

	dir, err := os.MkdirTemp("", "edgectl-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	b := &bench{ctx: ctx, dir: dir, quick: *quick}
	if b.edgectl, err = b.buildVersion(builtVersion); err != nil {
		return err
	}
	for _, name := range names {
		b.notef("%s", name)
		failure := benchmarks()[name](b)
		b.cleanUp()
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", name, failure))
		}
	}
	if *format == "json" {
		return errors.Join(err, json.NewEncoder(os.Stdout).Encode(b.rows))
	}
	return errors.Join(err, printTable(b.rows))
}

func printTable(rows []row) error {
	number := func(v float64) string {
		if v >= 100 {
			return strconv.FormatFloat(v, 'f', 0, 64)
		}
		return strconv.FormatFloat(v, 'g', 3, 64)
	}
	table := tablewriter.NewWriter(os.Stdout)
	table.Header("name", "unit", "ours", "peer", "peer is", "ratio", "target")
	for _, r := range rows {
		target := ""
		if r.Target > 0 {
			target = number(r.Target) + " met"
			if r.Ratio < r.Target {
				target = number(r.Target) + " MISSED"
			}
		}
		if err := table.Append([]string{r.Name, r.Unit, number(r.Ours), number(r.Peer), r.PeerName, number(r.Ratio), target}); err != nil {
			return err
		}
	}
	return table.Render()
}
