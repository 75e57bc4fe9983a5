package entities_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestEntitiesThatLoseACheckpointAreRebuiltFromTheirStream(t *testing.T) {
	t.Parallel()
	for name, at := range map[string]func(size int) int{
		"the first": func(int) int { return 40 },
		"the last":  func(size int) int { return size - 40 },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := tf.Start(t)
			f.MustApply(buses)
			report := func(bus int) {
				publish(t, f.Client, "buses", fmt.Sprintf(`{"id":%d,"agency":"a","speed":10}`, bus), `{"id":0,"agency":"a","speed":10}`)
				settle(t, f.Client)
			}
			report(1)
			f.RestartRelay() // which writes a checkpoint
			report(2)
			f.StopRelay()
			blocks, err := filepath.Glob(filepath.Join(f.Config.Data, "store", "jetstream", "*", "streams", "edgectl_entities_*", "msgs", "1.blk"))
			tf.Check(t, err)
			block := []byte(tf.Read(blocks[0]))
			block[at(len(block))] ^= 1
			tf.Check(t, os.WriteFile(blocks[0], block, 0o600))

			f.StartRelay()
			report(3)
			f.RestartRelay()
			if reports := string(entity(t, f.Client, "/bus/0").State["reports"]); reports != "3" {
				t.Errorf("the bus that reported three times has %s reports", reports)
			}
			if members := entity(t, f.Client, "/agency/a").MemberCount; members != 4 {
				t.Errorf("the agency has %d of its four buses", members)
			}
		})
	}
}
