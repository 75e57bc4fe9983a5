package lake

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

type streamInput struct {
	Stream string `path:"stream"`
}

type someInput struct {
	Stream string `query:"stream" doc:"Only this stream. By default all that the caller may use."`
}

// Mount adds the routes of the lake and of search.
func (s *Service) Mount(g *gateway.Gateway) {
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/lake", Need: gateway.Monitor, ID: "list-lake", Summary: "List what the lake holds of each stream"}, s.serveList)
	gateway.Handle(g, gateway.Route{
		Pattern: "POST /v1/lake/flush", Need: gateway.Operator, ID: "flush-lake", Summary: "Write all waiting records to the lake, and then list it",
	}, s.serveFlush)
	gateway.Handle(g, gateway.Route{
		Pattern: "POST /v1/lake/adopt", Need: gateway.Owner, ID: "adopt-lake", Summary: "Make the relay's place the fleet's lake, though it lacks the earlier files",
	}, s.serveAdopt)
	gateway.Handle(g, gateway.Route{
		Pattern: "GET /v1/lake/check", Need: gateway.Monitor, ID: "check-lake", Summary: "Read every file of the lake, and list those that are damaged or missing",
	}, s.serveCheck)
	gateway.Handle(g, gateway.Route{
		Pattern: "POST /v1/lake/mend", Need: gateway.Admin, ID: "mend-lake", Summary: "Check the lake, and write harmed files again from their streams",
	}, s.serveMend)
	gateway.Handle(g, gateway.Route{
		Pattern: "GET /v1/lake/sql", Need: gateway.Monitor, ID: "lake-sql", Summary: "Give a DuckDB view of each stream that has files",
	}, s.serveSQL)
	gateway.Handle(g, gateway.Route{
		Pattern: "GET /v1/streams/{stream}/columns", Need: gateway.Monitor, ID: "lake-schema", Summary: "List the columns that a stream has in the lake",
	}, s.serveColumns)
	gateway.HandleStream[searchInput, struct{}](g, gateway.Route{
		Pattern: "GET /v1/streams/{stream}/search", Need: gateway.Viewer, ID: "search", Summary: "Search a stream and its lake, as JSON Lines",
		Media: []string{"application/x-ndjson"},
	}, s.serveSearch)
}

// chosen returns the lake of the named stream, or with "" all that the caller may use.
func (s *Service) chosen(ctx context.Context, caller *gateway.Caller, stream string) (lakes []*streamLake, err error) {
	if caller.Bots != "" {
		return nil, streams.AllowWhole(caller, stream)
	}
	s.awaitSurvey(ctx)
	names := []string{stream}
	if stream == "" {
		names, _ = s.Streams.Names()
		names = slices.DeleteFunc(names, func(name string) bool { return !streams.MayUse(caller, name) || s.isDeleted(name) })
	} else if _, err := s.Streams.View(caller, stream, ""); err != nil {
		return nil, err
	} else if stream == fleet.EventsStream {
		return nil, fleet.Invalid("%s is not kept in the lake", stream).WithHint("`edgectl search %s` reads it", stream)
	}
	if s.Files == nil {
		return nil, s.absent()
	}
	for _, name := range names {
		sl, err := s.streamLake(name)
		if err != nil {
			return nil, err
		}
		lakes = append(lakes, sl)
	}
	return lakes, nil
}

func (s *Service) serveList(ctx context.Context, caller *gateway.Caller, in *someInput) ([]fleet.LakeStream, error) {
	lakes, err := s.chosen(ctx, caller, in.Stream)
	if err != nil {
		return nil, err
	} else if _, err := s.readable(ctx); misplaced(err) {
		return nil, err
	}
	list := []fleet.LakeStream{}
	for _, sl := range lakes {
		view := fleet.LakeStream{Stream: sl.name, Location: s.Files.Locate(sl.name), Pending: sl.pending()}
		if retain := s.Streams.Settings(sl.name).LakeRetain; retain > 0 {
			view.Retain = fleet.FormatDuration(retain)
		}
		if err := sl.count(ctx, &view); err != nil {
			view.Error = err.Error()
		}
		sl.state.Lock()
		if sl.failure != nil {
			view.Error = sl.failure.Error()
		}
		sl.state.Unlock()
		list = append(list, view)
	}
	return list, nil
}

// misplaced reports whether an error says that the relay was given the wrong place, which is no one stream's trouble.
func misplaced(err error) bool {
	return err != nil && fleet.AsProblem(err).Status == http.StatusConflict
}

func (s *Service) serveAdopt(ctx context.Context, caller *gateway.Caller, _ *struct{}) ([]fleet.LakeStream, error) {
	lakes, err := s.chosen(ctx, caller, "")
	if err == nil {
		err = s.adopt(ctx, lakes)
	}
	if err != nil {
		return nil, err
	}
	if err := s.Events.Record(fleet.Event{Type: fleet.EventLakeAdopted, By: caller.By, Detail: s.Files.Locate("")}); err != nil {
		return nil, err
	}
	return s.serveFlush(ctx, caller, &someInput{})
}

// count adds up the rows that can be read, and lists the files that cannot.
func (sl *streamLake) count(ctx context.Context, view *fleet.LakeStream) error {
	files, err := sl.reconcile(ctx, sl.name, everything)
	if err == nil && len(files) > 0 {
		_, err = sl.readColumns(ctx)
	}
	if harm := sl.place.harmToID(); harm != "" {
		view.Faults = append(view.Faults, fleet.LakeFault{File: sl.Files.Locate(placeIDFile), Harm: harm})
	}
	view.Faults = append(view.Faults, sl.folderFaults()...)
	all := noContents
	for _, f := range files {
		if sl.isFaulty(f) {
			view.Faults = append(view.Faults, sl.faultOf(f))
		}
		if sum := f.readable(); sum != nil {
			view.Files++
			view.Bytes += sum.Size
			all = all.with(sum.contents)
		}
	}
	if all.Rows > 0 {
		view.Rows, view.Oldest, view.Newest = all.Rows, new(timeAt(all.Times.least)), new(timeAt(all.Times.greatest))
	}
	return err
}

func (s *Service) serveFlush(ctx context.Context, caller *gateway.Caller, in *someInput) ([]fleet.LakeStream, error) {
	lakes, err := s.chosen(ctx, caller, in.Stream)
	if err != nil {
		return nil, err
	}
	for _, sl := range lakes {
		// One stream's failure does not hold up the others.
		if failure := sl.flush(ctx); errors.Is(failure, context.Canceled) || misplaced(failure) {
			return nil, failure
		} else if failure != nil && err == nil {
			err = fleet.Problemf(http.StatusBadGateway, "%s: %v", sl.name, failure).WithHint("its records wait in the stream, and the relay keeps trying")
		}
	}
	if err != nil {
		return nil, err
	}
	return s.serveList(ctx, caller, in)
}

func (s *Service) serveColumns(ctx context.Context, caller *gateway.Caller, in *streamInput) ([]fleet.LakeColumn, error) {
	lakes, err := s.chosen(ctx, caller, in.Stream)
	if err != nil {
		return nil, err
	}
	list := []fleet.LakeColumn{}
	known, err := lakes[0].readSettledColumns(ctx)
	if err == nil && (known.stored != "" || lakes[0].harmToColumns() != "") {
		list = known.view().list(known)
	}
	return list, err
}

func (s *Service) serveSQL(ctx context.Context, caller *gateway.Caller, in *someInput) ([]fleet.LakeView, error) {
	lakes, err := s.chosen(ctx, caller, in.Stream)
	if err == nil {
		_, err = s.readable(ctx)
	}
	if err != nil {
		return nil, err
	}
	views := []fleet.LakeView{}
	for _, sl := range lakes {
		if sl.isHoldingBack() {
			_ = sl.flush(ctx) // it keeps the failure, and the view is of the files either way
		}
		files, err := sl.reconcile(ctx, sl.name, everything)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(files, func(f *file) bool { return f.Harm != fleet.LakeMissing }) {
			continue // DuckDB refuses a view of no files
		}
		known, err := sl.readSettledColumns(ctx)
		if err != nil {
			return nil, err
		}
		view := fleet.LakeView{Stream: sl.name, SQL: known.view().sql(sl.name, s.Files.Locate(sl.name))}
		for _, f := range files {
			if sl.isFaulty(f) {
				view.Faults = append(view.Faults, sl.faultOf(f))
			}
		}
		views = append(views, view)
	}
	return views, nil
}
