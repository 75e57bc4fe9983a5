package wire_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

func TestRecordsUnpackInOrderHoweverManyTheyAre(t *testing.T) {
	for _, count := range []int{1, 1999, 2000, 20_001} {
		var records [][]byte
		var want []byte
		for i := range count {
			records = append(records, fmt.Appendf(nil, `{"n":%d}`, i))
			want = fmt.Appendf(want, "%s\n", records[i])
		}
		got, err := wire.Unpack(wire.Pack(records), nil)
		if err != nil || !bytes.Equal(got, want) {
			t.Errorf("%d records gave %d of %d bytes, and %v", count, len(got), len(want), err)
		}
	}
}

func TestTheLimitOfABatchHoldsForItsFramesTogether(t *testing.T) {
	frame := wire.Pack([][]byte{make([]byte, fleet.MaxBatch/2)})
	_, err := wire.Unpack(slices.Concat(frame, frame), nil)
	if err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("it gave %v", err)
	}
}
