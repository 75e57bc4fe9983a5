package prometheus

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/data/connector"
	web "github.com/edgectl/edgectl/data/connector/http"
	"github.com/edgectl/edgectl/data/connector/sample"
	"github.com/edgectl/edgectl/internal/panics"
)

const (
	// stride is how far a request may get ahead of samples that wait. Prometheus takes samples
	// up to an hour older than its newest, so a longer one could itself make them too old.
	stride = 30 * time.Minute
	// lanes is how many requests at once look for the samples that were refused.
	lanes = 16
	// probeName is that of the series with which the server is asked whether it still takes a time.
	probeName = "edgectl_age_probe"
	lateHint  = "; out_of_order_time_window in Prometheus lets it take late samples"
)

// deliver sends points that are in order of time. Prometheus refuses a whole request for one
// sample and does not say which, so after a refusal it finds those at fault, and sends the rest.
func (w *writer) deliver(ctx context.Context, points []*point) error {
	for len(points) > 0 {
		failure := w.send(ctx, points)
		if !isRefusal(failure) {
			return failure
		}
		first := points[:countUpTo(points, points[0].millis+stride.Milliseconds())]
		done, err := w.refuseTooOld(ctx, first, failure)
		if err == nil && done == 0 {
			done, err = len(first), w.isolate(ctx, first, failure)
		}
		if err != nil {
			return err
		}
		points = points[done:]
	}
	return nil
}

func countUpTo(points []*point, millis int64) int {
	n, _ := slices.BinarySearchFunc(points, millis+1, func(p *point, limit int64) int { return cmp.Compare(p.millis, limit) })
	return n
}

// refuseTooOld refuses the first points, as far as they are older than anything that the server takes, and
// returns how many. It searches by time, so a late backlog costs a few requests a write, and not one a sample.
func (w *writer) refuseTooOld(ctx context.Context, points []*point, failure error) (int, error) {
	if !isTooOld(failure) {
		return 0, nil
	}
	// points[:old] are too old, and points[young:] are not. Mostly all are too old, so the newest is tried first.
	old, young := 0, len(points)
	for i := young - 1; old < young; i = (old + young) / 2 {
		millis := points[i].millis
		err := w.probe(ctx, millis)
		switch {
		case isTooOld(err):
			old = countUpTo(points, millis)
		case err == nil || isRefusal(err):
			young = countUpTo(points, millis-1)
		default:
			return 0, err
		}
	}
	reason := explain(failure)
	for _, p := range points[:old] {
		p.refusal = reason
	}
	return old, nil
}

// probe sends a stale marker, which no query shows, in a series of its own. To try a real
// sample would put the earlier ones of its series out of order, if the server took it.
func (w *writer) probe(ctx context.Context, millis int64) error {
	labels := sample.Labels{"time": strconv.FormatInt(millis, 10)}
	return w.send(ctx, []*point{newPoint(&sample.Sample{Name: probeName, Labels: labels, Value: sample.Stale(), Time: time.UnixMilli(millis)})})
}

// isolate sends the points that the server takes, and refuses the others. Each series keeps its order.
func (w *writer) isolate(ctx context.Context, points []*point, failure error) error {
	if !isLate(failure) && !web.BlamesContent(failure, w.send(ctx, nil)) {
		return failure
	}
	var byLane [lanes][]*point
	for _, p := range points {
		lane := crc32.ChecksumIEEE([]byte(p.series)) % lanes
		byLane[lane] = append(byLane[lane], p)
	}
	send := func(some []*point) error { return w.send(ctx, some) }
	refuse := func(p *point, err error) { p.refusal = explain(err) }
	var sending errgroup.Group
	for _, lane := range byLane {
		sending.Go(func() error {
			return panics.Call(func() error { return connector.Isolate(lane, send, isRefusal, refuse) })
		})
	}
	return sending.Wait()
}

// isRefusal reports whether the server will never take a request as it is. Prometheus 2.42 answers 500 to a sample that is too old.
func isRefusal(err error) bool {
	return web.Answered(err, http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge) ||
		web.Answered(err, http.StatusInternalServerError) && isTooOld(err)
}

func isTooOld(err error) bool {
	return says(err, "out of bounds", "too old") && !says(err, "future")
}

func isLate(err error) bool { return isTooOld(err) || says(err, "out of order", "out-of-order") }

func says(err error, phrases ...string) bool {
	answer, ok := errors.AsType[*web.Answer](err)
	return ok && slices.ContainsFunc(phrases, func(phrase string) bool { return bytes.Contains(answer.Body, []byte(phrase)) })
}

func explain(refusal error) string {
	if isLate(refusal) {
		return refusal.Error() + lateHint
	}
	return refusal.Error()
}
