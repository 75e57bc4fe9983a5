//go:build unix

package trainer_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/knowledge"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/model"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestAModelThatDuckDBFitsReachesABotAndPredicts(t *testing.T) {
	testnet.Need(t, "duckdb")
	f := tf.Start(t)
	bot := f.AddBot(tf.BotSpec{Name: "site", Parts: []host.Part{knowledge.Part(nil)}})
	f.MustApply("models: {power: {external: true, from: meter, bots: all}}")
	var lines []byte
	for i := range 200 {
		lines = fmt.Appendf(lines, "{\"outside\":%d,\"kw\":%d}\n", i/2%25, 99-3*(i/2%25)+2*(i%2))
	}
	_, err := f.Client.Publish(t.Context(), "meter", lines, "")
	tf.Check(t, err)
	env := []string{"EDGECTL_CONFIG=" + string(f.Config.Operator), "PATH=" + filepath.Dir(tf.Binary(t)) + ":" + os.Getenv("PATH")}
	if script := tf.Spawn(t, env, "sh", "train.sh"); script.Wait() != nil {
		t.Fatal(script.Printed())
	}
	var held []byte
	tf.Await(t, "the bot to have it", func() bool {
		held, err = knowledge.Read(bot.Dir, "power")
		return err == nil
	})
	m, err := model.Decode(held)
	tf.Check(t, err)
	scorer, err := m.Scorer()
	tf.Check(t, err)
	if record := (&fleet.Record{Data: []byte(`{"outside":10,"kw":75}`)}); !(math.Abs(scorer.Predict(record)-70) < 1e-6 && math.Abs(scorer.Score(record)-5) < 1e-6) {
		t.Errorf("the model is %s", held)
	}
}
