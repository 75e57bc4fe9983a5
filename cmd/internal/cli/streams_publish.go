package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/data/stream"
)

const (
	// linger is how long a record from a pipe waits for others to be sent with.
	linger = 250 * time.Millisecond
	// fullPatience is how long a full stream is given to make room.
	fullPatience = 10 * time.Second
)

type publishOptions struct {
	file, id, delimiter string
	encoding, decimal   string
	columns             []string
	format              choice
	skip                int
	types               map[string]string
}

func (a *App) publishCommand() *cobra.Command {
	o := &publishOptions{format: choice{among: format.All()}}
	cmd := &cobra.Command{
		Use: "publish STREAM [-f FILE]", Short: "Store records from JSON, JSON Lines or CSV",
		Long: `Store the records of a file, or of standard input. A file is checked whole before any
of it is sent. A pipe's records are sent as they come.

CSV needs a header, or --columns. Its values stay text, unless the stream's schema or --type says
otherwise. The lines of combined, syslog, cri and docker keep their own times.`,
		Example: `  edgectl streams publish orders -f orders.csv --type total=number
  edgectl streams publish stock -f stock.csv --encoding windows-1252 --decimal , --type kg=number
  edgectl streams publish web -f access.log --format combined
  echo '{"patient":"p7","bpm":72}' | edgectl streams publish vitals`,
		Args: takes(1, 1), ValidArgsFunction: first(a.completeStreamNames),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error { return a.publish(ctx, c, args[0], o) }),
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.file, "file", "f", "-", "read this `FILE`; - is standard input")
	flags.Var(&o.format, "format", "the input's `FORMAT`: "+strings.Join(format.All(), ", ")+" (default: JSON or CSV, by its name or its start)")
	flags.Var(value(&o.delimiter, parseDelimiter), "delimiter", "the `CHARACTER` between CSV's values (default: the header's)")
	flags.Var(value(&o.skip, between(1, format.MaxSkip)), "skip", "pass over `N` lines, such as a title, before CSV's header")
	flags.StringVar(&o.encoding, "encoding", "", "the input's `ENCODING`, such as windows-1252 (default: UTF-8)")
	flags.StringVar(&o.decimal, "decimal", "", "the `MARK` before a number's fraction: , for 1.200,5 or . for 1,200.5")
	flags.StringSliceVar(&o.columns, "columns", nil, "the `NAMES` of the columns of CSV that has no header, as A,B")
	flags.StringToStringVar(&o.types, "type", nil, "a column's type, as `NAME=TYPE`: integer, number, boolean or string")
	flags.Lookup("type").DefValue = ""
	flags.StringVar(&o.id, "id", "", "a repeat with this `KEY` and the same input stores only what is missing")
	completeFlag(cmd, "format", o.format.complete)
	completeFlag(cmd, "encoding", (&choice{among: []string{"utf-8", "utf-16le", "utf-16be", "windows-1250", "windows-1251", "windows-1252", "iso-8859-15", "shift_jis", "gbk"}}).complete)
	completeFlag(cmd, "decimal", (&choice{among: []string{",", "."}}).complete)
	_ = cmd.MarkFlagFilename("file")
	return cmd
}

func parseDelimiter(text string) (string, error) { return strings.ReplaceAll(text, `\t`, "\t"), nil }

// publication is one run of `streams publish`.
type publication struct {
	*publishOptions
	app      *App
	client   *client.Client
	name     string // of the input
	spec     stream.Spec
	settings *stream.Settings
	result   fleet.Published
	parts    int
	sent     atomic.Int64
}

func (a *App) publish(ctx context.Context, c *client.Client, to string, o *publishOptions) error {
	if err := fleet.CheckStreamName(to); err != nil {
		return err
	}
	p := &publication{publishOptions: o, app: a, client: c, name: "standard input", result: fleet.Published{Stream: to}}
	in, keyboard := a.Screen.In()
	if o.file != "-" {
		f, err := os.Open(o.file)
		if err != nil {
			return fleet.Invalid("%v", err)
		}
		defer f.Close()
		in, keyboard, p.name = f, false, o.file
	}
	if err := p.learnSchema(ctx); err != nil {
		return err
	}
	if o.decimal != "" && len(o.types) == 0 && len(p.spec.TypesFor(format.Options{Format: format.CSV})) == 0 {
		a.Screen.Notef("--decimal changes no value, since no column has a type. To make one a number: --type NAME=number")
	}
	if keyboard {
		a.Screen.Notef("Type records as JSON, one to a line. Ctrl-D ends.")
	} else {
		defer a.Screen.Progress(func() string { return fmt.Sprintf("Published %d records", p.sent.Load()) })()
	}
	whole, err := p.checkWhole(ctx, in)
	if err == nil {
		err = p.send(ctx, in, whole || o.id != "")
	}
	if err != nil {
		if p.result.Records > 0 {
			a.Screen.Notef("Published the first %s, and none after.", phrase.Count(p.result.Records, "record"))
		} else if problem := problemWith(err, http.StatusBadRequest); problem != nil && problem.Hint == "" {
			problem.Hint = "nothing was published"
		}
		return err
	}
	return show(a, p.result, func() {
		if count := phrase.Count(p.result.Records, "record"); p.result.Repeat {
			a.Screen.Out.Linef("Already published %s to %s.", count, to)
		} else {
			a.Screen.Out.Linef("Published %s to %s.", count, to)
		}
		if p.result.Untimed > 0 {
			a.Screen.Notef("No time could be read in %s, so _time is the time of arrival. For example, %s", phrase.Count(p.result.Untimed, "record"), p.result.UntimedExample)
		}
	})
}

func (p *publication) learnSchema(ctx context.Context) error {
	schema, err := p.client.StreamSchema(ctx, p.result.Stream)
	if err == nil {
		err = json.Unmarshal(schema, &p.spec.Schema)
	}
	if err == nil {
		p.settings, err = p.spec.Settings()
	}
	return err
}

// send publishes the input in parts. Unless they must be the same each time, a part is sent once the input pauses.
func (p *publication) send(ctx context.Context, in io.Reader, repeatable bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	records := make(chan []byte, 256)
	var fault error
	go func() { // so that Ctrl-C ends a read that cannot itself be interrupted
		defer close(records)
		for record, err := range p.records(in) {
			fault = err
			if err != nil {
				return
			}
			select {
			case records <- record:
			case <-ctx.Done():
				return
			}
		}
	}()
	var part []byte
	var count int
	var paused <-chan time.Time
	for more := true; more; {
		var record []byte
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-paused:
		case record, more = <-records:
			if !more && (fault != nil || ctx.Err() != nil) {
				return errors.Join(fault, ctx.Err())
			}
		}
		if record != nil {
			part, count = append(append(part, record...), '\n'), count+1
			if paused == nil && !repeatable {
				paused = time.After(linger)
			}
			if len(part) < 2*pipe.BatchBytes && count < fleet.MaxBatchRecords {
				continue
			}
		}
		if err := p.sendPart(ctx, part); err != nil {
			return err
		}
		part, count, paused = nil, 0, nil
	}
	return nil
}

func (p *publication) sendPart(ctx context.Context, part []byte) error {
	if len(part) == 0 {
		return nil
	}
	var key string
	p.parts++
	if p.id != "" {
		key = fmt.Sprintf("%s-%d", p.id, p.parts)
	}
	published, err := backoff.Retry(ctx, func() (*fleet.Published, error) {
		published, err := p.post(ctx, part, key)
		if err != nil && problemWith(err, http.StatusInsufficientStorage) == nil {
			err = backoff.Permanent(err)
		}
		return published, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(linger)), backoff.WithMaxElapsedTime(fullPatience))
	if err != nil {
		return err
	}
	if p.parts == 1 {
		p.result.FirstSeq, p.result.Repeat = published.FirstSeq, true
	}
	p.result.Records, p.result.LastSeq = p.result.Records+published.Records, published.LastSeq
	p.result.Repeat = p.result.Repeat && published.Repeat
	p.result.Untimed += published.Untimed
	p.result.UntimedExample = cmp.Or(p.result.UntimedExample, published.UntimedExample)
	p.sent.Store(int64(p.result.Records))
	return nil
}

// sendsText reports whether the relay gets the input's own lines, since JSON has no place for their times.
func (p *publication) sendsText() bool { return format.Format(p.format.value).CarriesTime() }

func (p *publication) post(ctx context.Context, part []byte, key string) (*fleet.Published, error) {
	if p.sendsText() {
		return p.client.PublishText(ctx, p.result.Stream, part, client.PublishOptions{Key: key, Format: p.format.value})
	}
	return p.client.Publish(ctx, p.result.Stream, part, key)
}
