package hub_test

import (
	"testing"
	"time"

	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
)

func TestABotThatDoesNotComeBackAfterARestartIsDeclaredOfflineOnce(t *testing.T) {
	scenario(t, "it stays away", func(r *rig) {
		r.linked()
		r.Stop()
		r.Start()
		ht.Pass(time.Minute - time.Second)
		r.wantEvents("online")
		ht.Pass(time.Second)
		r.wantEvents("online offline")
		r.Stop()
		r.Start()
		ht.Pass(time.Hour)
		r.wantEvents("online offline")
	})
	scenario(t, "it comes back", func(r *rig) {
		r.linked()
		r.Stop()
		r.Start()
		r.linked()
		ht.Pass(time.Hour)
		r.wantEvents("online online")
	})
}
