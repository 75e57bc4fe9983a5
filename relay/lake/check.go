package lake

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

const (
	mendHint = "`edgectl lake check --mend` writes it again from the stream, or says what is gone"
	// maxNamed is how many files one message names.
	maxNamed = 10
)

func (s *Service) describeHarms(harms map[string]fleet.LakeHarm) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(harms))[:min(len(harms), maxNamed)] {
		parts = append(parts, fmt.Sprintf("%s is %s", s.Files.Locate(name), harms[name]))
	}
	if len(harms) > maxNamed {
		parts = append(parts, fmt.Sprintf("and %d more files are harmed", len(harms)-maxNamed))
	}
	return strings.Join(parts, ", ")
}

func (sl *streamLake) faultOf(f *file) fleet.LakeFault {
	return fleet.LakeFault{
		Stream: sl.name, File: sl.Files.Locate(f.Name), Harm: f.Harm,
		Rows: f.Rows, From: new(timeAt(f.Times.least)), To: new(timeAt(f.Times.greatest)),
	}
}

// folderFaults returns the stream's faults that are no one Parquet file's. Only that of rows in no file has Rows.
func (sl *streamLake) folderFaults() (faults []fleet.LakeFault) {
	if harm := sl.harmToColumns(); harm != "" {
		faults = append(faults, fleet.LakeFault{Stream: sl.name, File: sl.Files.Locate(sl.columnsName()), Harm: harm})
	}
	if rows, _ := sl.catalog.unaccounted(); rows > 0 {
		faults = append(faults, fleet.LakeFault{Stream: sl.name, File: sl.Files.Locate(sl.name), Harm: fleet.LakeIncomplete, Rows: rows})
	}
	return faults
}

type mendInput struct {
	Stream     string `query:"stream" doc:"Only this stream. By default all that the caller may use."`
	AcceptLoss bool   `query:"accept_loss" doc:"Give up the rows that cannot be had again, and remove what is left of them."`
}

// inspection is one check of the lake.
type inspection struct {
	*Service
	caller           *gateway.Caller
	mend, acceptLoss bool
	report           fleet.LakeCheck
}

func (s *Service) serveCheck(ctx context.Context, caller *gateway.Caller, in *someInput) (*fleet.LakeCheck, error) {
	return (&inspection{Service: s, caller: caller}).run(ctx, in.Stream)
}

func (s *Service) serveMend(ctx context.Context, caller *gateway.Caller, in *mendInput) (*fleet.LakeCheck, error) {
	if in.AcceptLoss && s.Store.OnHold() {
		return nil, fleet.Conflict("the relay is held, and so removes nothing from the lake").WithHint("`edgectl relay resume` ends the hold")
	}
	return (&inspection{Service: s, caller: caller, mend: true, acceptLoss: in.AcceptLoss}).run(ctx, in.Stream)
}

func (in *inspection) run(ctx context.Context, stream string) (*fleet.LakeCheck, error) {
	lakes, err := in.chosen(ctx, in.caller, stream)
	if err != nil {
		return nil, err
	}
	leave, err := in.searches.Enter(ctx, in.caller.By, nil)
	if err != nil {
		return nil, err
	}
	defer leave()
	if _, err := in.readable(ctx); err != nil {
		return nil, err
	}
	in.report.Faults = []fleet.LakeFault{}
	if harm := in.place.harmToID(); harm != "" {
		fault := fleet.LakeFault{File: in.Files.Locate(placeIDFile), Harm: harm, Outcome: fleet.LakeMendable}
		if err := in.settle(fault, func() error { return in.mendPlaceID(ctx) }); err != nil {
			return nil, err
		}
	}
	for _, sl := range lakes {
		if err := in.checkStream(ctx, sl); err != nil {
			return nil, err
		}
	}
	return &in.report, nil
}

// settle reports a fault that is mendable or lost. It first calls repair, if what was asked for allows that.
func (in *inspection) settle(fault fleet.LakeFault, repair func() error) error {
	detail := fmt.Sprintf("%s was %s", fault.File, fault.Harm)
	switch {
	case fault.Outcome == fleet.LakeMendable && in.mend:
		fault.Outcome = fleet.LakeMended
		detail += ", and is whole again"
	case fault.Outcome == fleet.LakeLost && in.acceptLoss && fault.Gone > 0:
		fault.Outcome = fleet.LakeAccepted
		detail += fmt.Sprintf(", and the loss of %d rows was accepted", fault.Gone)
	case fault.Outcome == fleet.LakeLost && in.acceptLoss:
		fault.Outcome = fleet.LakeAccepted
		detail += ", and the loss of an unknown number of rows was accepted"
	default:
		in.report.Faults = append(in.report.Faults, fault)
		return nil
	}
	if err := repair(); err != nil {
		return fmt.Errorf("mend %s: %w", fault.File, err)
	}
	in.report.Faults = append(in.report.Faults, fault)
	return in.Events.Record(fleet.Event{Type: fleet.EventLakeMended, By: in.caller.By, Detail: detail})
}

func (in *inspection) checkStream(ctx context.Context, sl *streamLake) error {
	if err := sl.survey(ctx); err != nil {
		return err
	}
	files := sl.catalog.during(everything)
	sl.sortByArrival(files)
	for _, f := range files {
		if err := sl.examine(ctx, f.Name, true); err != nil {
			return err
		}
		now := sl.catalog.get(f.Name)
		if now != nil && sl.isFaulty(now) {
			if err := in.checkHarmed(ctx, sl, f.Name); err != nil {
				return err
			}
		}
		in.report.Files++
	}
	for _, fault := range sl.folderFaults() {
		fault.Outcome = fleet.LakeMendable
		repair := func() error { return sl.mendColumns(ctx) }
		if fault.Rows > 0 {
			fault.Outcome, fault.Gone = fleet.LakeLost, fault.Rows
			repair = func() error {
				return sl.changeFiles(ctx, func() error { return sl.catalog.putUnaccounted(sl.name, 0) })
			}
		}
		if err := in.settle(fault, repair); err != nil {
			return err
		}
	}
	return nil
}

// checkHarmed works out how much of a file can be had again, and writes that if it was asked to.
func (in *inspection) checkHarmed(ctx context.Context, sl *streamLake, name string) error {
	if in.mend {
		end, err := sl.beginWriting(ctx)
		if err != nil {
			return err
		}
		defer end()
		if err := sl.prepare(ctx); err != nil {
			return err
		}
	}
	f, version, err := sl.examined(ctx, name, false)
	if err != nil || f == nil || f.Harm == "" {
		return err
	}
	r, err := sl.planRefill(ctx, f, version)
	if err != nil {
		return err
	}
	fault := sl.faultOf(r.file)
	fault.Outcome = fleet.LakeMendable
	if !r.isWhole() {
		fault.Outcome, fault.Gone = fleet.LakeLost, max(r.file.Rows-r.rows, 0)
	}
	// The stream will not hold its part for ever, so that is saved now if it takes nothing away.
	if in.mend && !in.acceptLoss && !r.isWhole() && r.onlyAdds() {
		if err := r.write(ctx, false); err != nil {
			return err
		}
	}
	return in.settle(fault, func() error { return r.write(ctx, true) })
}

func (sl *streamLake) mendColumns(ctx context.Context) error {
	end, err := sl.beginWriting(ctx)
	if err != nil {
		return err
	}
	defer end()
	return sl.describeAgain(ctx)
}
