package streams

import (
	"fmt"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// BuryMany is Bury for records from one writer, in one write. Each letter has its Text and Seq, and
// a Group that no group of workers can have, so that a replay does not add the record to the stream again.
func (r *Reader) BuryMany(writer string, letters []fleet.DeadLetter) (wait func() error) {
	in := intake{bot: writer, time: time.Now(), dead: letters}
	once := newKey(0, r.Name, fmt.Sprint(letters[0].Seq, letters[len(letters)-1].Seq))
	return r.journal.service.bury(r.journal, &write{batches: in.letters(), key: once}).wait
}
