package actions

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/fleet"
)

func ping() *executor.Action {
	return &executor.Action{
		Action: fleet.Action{
			Name: "ping", Summary: "Answer, echoing data", ReadOnly: true,
			Params: []fleet.Param{{Name: "data", Type: fleet.TypeJSON, Summary: "anything to echo"}},
		},
		Instant: true,
		Run: func(_ context.Context, call *executor.Call) (json.RawMessage, error) {
			const head = `{"data":`
			data := call.Args.Get("data")
			if data == nil {
				return json.RawMessage(head + "null}"), nil
			}
			output := append(make([]byte, 0, len(head)+len(data)+1), head...)
			return append(append(output, data...), '}'), nil
		},
	}
}

func (s *Set) restart() *executor.Action {
	a := fleet.Action{Name: "restart", Summary: "Restart the bot (not the machine)", Params: []fleet.Param{}}
	if s.config.Restart == nil {
		return refused(a, errors.New("this bot was built without a way to restart"))
	}
	return &executor.Action{Action: a, Run: func(_ context.Context, call *executor.Call) (json.RawMessage, error) {
		call.Afterwards = s.config.Restart
		return nil, nil
	}}
}
