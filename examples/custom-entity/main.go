// Custom-entity keeps state of its own for each vehicle, in Go: it turns positions into trips, which
// no expression in the fleet file can. The trips go to a stream, where entities and sinks can take them up.
//
//	echo '{"id":"bus-1","speed":30,"km":100} {"id":"bus-1","speed":0,"km":104}' | edgectl streams publish vehicles
//	go run ./examples/custom-entity -state /tmp/trips.json &
//	edgectl streams read trips
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

type position struct {
	ID    string  `json:"id"`
	Speed float64 `json:"speed"`
	Km    float64 `json:"km"`
}

// trip is the state of a vehicle that is moving, and the record that is published when it stops.
type trip struct {
	ID       string    `json:"id"`
	Began    time.Time `json:"began"`
	FromKm   float64   `json:"from_km"`
	Km       float64   `json:"km"`
	TopSpeed float64   `json:"top_speed"`
}

// state holds the place in the stream with what came of it, so that a restart counts nothing twice.
type state struct {
	After uint64           `json:"after"`
	Trips map[string]*trip `json:"trips"`
}

// apply is the custom logic. It returns the trip that a record ends, if any.
func (s *state) apply(record fleet.Record) *trip {
	s.After = record.Seq
	var p position
	if json.Unmarshal(record.Data, &p) != nil || p.ID == "" {
		log.Printf("record %d is not a position", record.Seq)
		return nil
	}
	t := s.Trips[p.ID]
	if t == nil && p.Speed == 0 {
		return nil
	} else if t == nil {
		t = &trip{ID: p.ID, Began: record.Time, FromKm: p.Km}
		s.Trips[p.ID] = t
	}
	t.Km, t.TopSpeed = p.Km-t.FromKm, max(t.TopSpeed, p.Speed)
	if p.Speed > 0 {
		return nil
	}
	delete(s.Trips, p.ID)
	return t
}

func (s *state) save(path string) error {
	file, err := os.Create(path + ".new")
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(s), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func run(ctx context.Context, c *client.Client, path string) error {
	s, saved := &state{Trips: map[string]*trip{}}, time.Now()
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, s)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for record, err := range c.Read(ctx, "vehicles", client.ReadOptions{After: s.After, Follow: true}) {
		if err != nil {
			return errors.Join(err, s.save(path))
		}
		if ended := s.apply(record); ended != nil {
			// The key comes from the record, so a replay after a crash publishes nothing new.
			data, _ := json.Marshal(ended)
			if _, err := c.Publish(ctx, "trips", data, fmt.Sprint("trip-", record.Seq)); err != nil {
				return err
			}
		}
		if time.Since(saved) > time.Second {
			if err := s.save(path); err != nil {
				return err
			}
			saved = time.Now()
		}
	}
	return nil
}

func main() {
	path := flag.String("state", "trips.json", "the file that holds the state")
	flag.Parse()
	c, err := client.Open(client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err = run(ctx, c, *path)
	stop()
	if err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}
