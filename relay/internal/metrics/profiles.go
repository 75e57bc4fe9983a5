package metrics

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
)

const (
	profileMedia = "application/octet-stream"
	// mutexSampling has one wait for a lock in so many noted, while that profile is taken.
	mutexSampling = 10
)

type profileInput struct {
	Kind    fleet.ProfileKind `path:"kind" enum:"cpu,heap,allocs,goroutine,mutex"`
	Seconds int               `query:"seconds" minimum:"1" maximum:"300" default:"30" doc:"For how long cpu and mutex are taken."`
}

// sampling is held while a profile is taken over time, since the settings for those are the whole process's.
var sampling sync.Mutex

// serveProfile does without net/http/pprof, which would give the command line and its passwords
// to whoever reaches the default mux of a program that embeds the relay.
func serveProfile(w http.ResponseWriter, r *http.Request, in *profileInput) (err error) {
	var profile bytes.Buffer
	switch in.Kind {
	case fleet.ProfileCPU, fleet.ProfileMutex:
		err = sample(r.Context(), in.Kind, time.Duration(in.Seconds)*time.Second, &profile)
	case fleet.ProfileHeap, fleet.ProfileAllocs:
		runtime.GC() // they are as of the last collection
		fallthrough
	default:
		err = pprof.Lookup(string(in.Kind)).WriteTo(&profile, 0)
	}
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", profileMedia)
	_, _ = profile.WriteTo(w)
	return nil
}

func sample(ctx context.Context, kind fleet.ProfileKind, length time.Duration, w io.Writer) error {
	if !sampling.TryLock() {
		return fleet.Conflict("another profile is being taken").WithHint("try again once it has ended")
	}
	defer sampling.Unlock()
	if kind == fleet.ProfileCPU {
		if err := pprof.StartCPUProfile(w); err != nil {
			return fleet.Conflict("%v", err)
		}
		defer pprof.StopCPUProfile()
		return await.Sleep(ctx, length)
	}
	before := runtime.SetMutexProfileFraction(mutexSampling)
	defer runtime.SetMutexProfileFraction(before)
	if err := await.Sleep(ctx, length); err != nil {
		return err
	}
	return pprof.Lookup(string(kind)).WriteTo(w, 0)
}
