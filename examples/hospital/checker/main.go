// Checker is a worker. It turns what monitors post into patients' vitals, and refuses what no body could produce.
// Run as many as you like: they share the readings, and one that dies loses none.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/edgectl/edgectl/fleet/client"
)

type admission struct {
	Patient string `json:"patient"`
	Name    string `json:"name"`
	Ward    string `json:"ward"`
}

// admitted says who is in each bed. It goes by the monitor's key, so no monitor can speak for another's patient.
var admitted = map[string]admission{
	"device:bed-1": {"p-101", "Amara Okafor", "cardiology"},
	"device:bed-2": {"p-102", "Henrik Lund", "cardiology"},
	"device:bed-3": {"p-103", "Zoë Marchetti", "cardiology"},
	"device:bed-4": {"p-104", "Rafael Duarte", "surgery"},
	"device:bed-5": {"p-105", "Mei Tanaka", "surgery"},
	"device:bed-6": {"p-106", "Noor Haddad", "maternity"},
}

type vitals struct {
	admission
	BPM        *int   `json:"bpm,omitempty"`
	Systolic   int    `json:"systolic,omitempty"`
	Diastolic  int    `json:"diastolic,omitempty"`
	MeasuredAt string `json:"measured_at"`
}

func check(monitor string, reading []byte) ([]byte, error) {
	var v vitals
	err := json.Unmarshal(reading, &v)
	v.admission = admitted[monitor]
	switch {
	case err != nil:
		return nil, err
	case v.Patient == "":
		return nil, fmt.Errorf("%s has no patient", monitor)
	case v.BPM != nil && *v.BPM > 400, v.Diastolic > v.Systolic:
		return nil, errors.New("the reading is not plausible; a lead may be loose")
	}
	return json.Marshal(v)
}

func main() {
	c, err := client.Open(client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	err = c.Work(ctx, "readings", client.WorkOptions{Group: "checkers"}, func(ctx context.Context, task *client.Task) ([]byte, error) {
		checked, err := check(task.Record.Bot, task.Record.Data)
		if err == nil {
			// After a crash a reading is handed out again. The key keeps it from being stored twice.
			_, err = c.Publish(ctx, "vitals", checked, fmt.Sprint("reading-", task.Record.Seq))
		}
		return nil, err
	})
	if ctx.Err() == nil {
		log.Print(err)
	}
}
