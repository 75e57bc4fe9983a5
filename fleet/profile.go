package fleet

// ProfileKind is what a profile of a relay is about.
type ProfileKind string

// The kinds.
const (
	ProfileCPU       ProfileKind = "cpu"
	ProfileHeap      ProfileKind = "heap"
	ProfileAllocs    ProfileKind = "allocs"
	ProfileGoroutine ProfileKind = "goroutine"
	ProfileMutex     ProfileKind = "mutex"
)

// ProfileKinds lists them all.
var ProfileKinds = []ProfileKind{ProfileCPU, ProfileHeap, ProfileAllocs, ProfileGoroutine, ProfileMutex}

// MaxProfileSeconds is for how long a profile may be taken.
const MaxProfileSeconds = 300
