package collect

import (
	"encoding/json"
	"sync"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/internal/data/config"
)

// rewinds has the relay's orders to read a source again, and answers them.
type rewinds struct {
	document *host.Document

	mu   sync.Mutex
	made config.Rewound
}

func (r *rewinds) orders() config.Rewinds {
	data, _ := r.document.Value()
	var orders config.Rewinds
	if json.Unmarshal(data, &orders) != nil {
		return nil
	}
	return orders
}

func (r *rewinds) report(collector string, number uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.made[collector] = number
	status, _ := json.Marshal(r.made) // it is plain data
	r.document.Report(status)
}
