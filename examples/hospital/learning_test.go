//go:build unix

package hospital_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestAWardSoundsItsAlarmOnceForAPulseThatIsOddForThatPatientWithNoRelay(t *testing.T) {
	t.Parallel()
	ctx, config, dir, bedside := t.Context(), t.TempDir(), t.TempDir(), tf.FreeAddress(t)
	h := &hospital{t: t, binary: tf.Binary(t), dir: t.TempDir(), address: tf.FreeAddress(t), env: []string{"EDGECTL_CONFIG=" + config}}
	here := func(file string) string { return strings.ReplaceAll(tf.Read(file), "127.0.0.1:8125", bedside) }
	h.startRelay()
	h.Client = tf.AwaitAdmin(t, config)
	token, err := h.Enroll(ctx, fleet.TokenRequest{Name: "ward-1", Labels: fleet.Labels{"role": "ward"}})
	tf.Check(t, err)
	tf.Write(t, filepath.Join(dir, "bot.yaml"), here("ward-bot.yaml"))
	startBot := func() *tf.Process {
		return tf.Spawn(t, []string{"EDGECTL_TOKEN=" + token.Token}, h.binary, "bot", "run", "--dir", dir)
	}
	bot := startBot()
	_, err = h.Apply(ctx, fleet.ApplyRequest{Text: here("learning.yaml")})
	tf.Check(t, err)
	pulse := func(patient string, bpm int) string {
		return fmt.Sprintf("{\"patient\":%q,\"bpm\":%d}\n", patient, bpm)
	}
	post := func(lines string) {
		tf.Await(t, "the gateway to take readings", func() bool {
			response, err := http.Post("http://"+bedside, "application/json", strings.NewReader(lines))
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		})
	}

	// A runner rests at 52, and a child at 95.
	history, random := "", rand.New(rand.NewPCG(1, 1))
	for range 200 {
		history += pulse("runner", 49+random.IntN(7)) + pulse("child", 90+random.IntN(11))
	}
	post(history)
	tf.Await(t, "the readings", func() bool { return h.count("vitals", false) == 400 })
	_, err = h.FlushLake(ctx, "vitals")
	tf.Check(t, err)
	if training, err := h.Train(ctx, "pulse", false); err != nil || training.Withheld != "" || training.Keys != 2 {
		t.Fatalf("got %+v, %v", training, err)
	}
	tf.Await(t, "the bot to have the model", func() bool {
		k, _ := h.Knowledge(ctx, "pulse")
		return k != nil && k.Current == 1
	})

	h.relay.Kill()
	bot.Kill()
	bot = startBot()
	alarms := func() string { return tf.Read(filepath.Join(dir, "alarms.log")) }
	post(pulse("child", 95) + pulse("stranger", 95) + pulse("runner", 95))
	tf.Await(t, "the alarm", func() bool { return alarms() != "" })
	bot.Kill()
	startBot()
	post(pulse("runner", 97) + `{"patient":"runner","systolic":120}` + "\n" + pulse("runner", 96))

	h.startRelay()
	h.Client = tf.AwaitAdmin(t, config)
	tf.Await(t, "all to arrive", func() bool {
		return h.count("vitals", false) == 406 && h.count("alerts", false) > 0 && h.count(fleet.OutcomesStream, false) > 0
	})
	var alerts []string
	for record, err := range h.Read(ctx, "alerts", client.ReadOptions{}) {
		var alert struct {
			Rule, Patient string
			BPM           int
			Scores        map[string]float64
		}
		tf.Check(t, err)
		tf.Check(t, json.Unmarshal(record.Data, &alert))
		alerts = append(alerts, fmt.Sprintln(record.Bot, alert.Rule, alert.Patient, alert.BPM, alert.Scores["pulse"] > 4))
	}
	if alarms() != "runner\n" || strings.Join(alerts, "") != "ward-1 odd-pulse runner 95 true\n" {
		t.Errorf("the alarms were %q, and the alerts %q", alarms(), alerts)
	}
}
