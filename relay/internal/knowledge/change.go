package knowledge

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/model"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/share"
)

const (
	kindJSON, kindFile = "json", "file"
	noBots             = "none"
)

// allowChange keeps narrowed identities out, since knowledge decides when rules run actions on any bot.
func allowChange(caller *gateway.Caller, name string) error {
	if caller.Narrowed() {
		return fleet.Denied("the role of %s is narrowed, and knowledge bears on the whole fleet", caller.By).WithHint("ask an admin for more access")
	}
	return fleet.CheckKnowledgeName(name)
}

func (s *Service) findToChange(caller *gateway.Caller, name string) error {
	err := allowChange(caller, name)
	if err == nil {
		_, err = s.find(caller, name)
	}
	return err
}

func (s *Service) servePut(w http.ResponseWriter, r *http.Request, in *putInput) error {
	ctx := r.Context()
	caller := gateway.CallerOf(ctx)
	v, _ := s.now()
	entry, isModel := v.file.Models[in.Name]
	if err := allowChange(caller, in.Name); err != nil {
		return err
	} else if isModel && in.Bots != "" {
		return fleet.Invalid("%s is a model, so the fleet file says which bots get it", in.Name).WithHint("leave out --bots")
	} else if _, err := fleet.ParseGrant(in.Bots); in.Bots != "" && err != nil {
		return err
	}
	// A target that picks no bot may be waiting for its bots. One that picks some with a label that none has is a slip.
	if _, err := s.Registry.Match(in.Bots, registry.SeenBy(caller)); err == nil && !in.AllowUnknownLabels {
		if err := s.Registry.UnknownLabels(caller, in.Bots); err != nil {
			return fleet.RefuseUnknownLabels(err)
		}
	}
	peer := share.NewPeer(w)
	memory := s.putting.Claim(caller.By, peer)
	defer memory.Release()
	content, err := readBody(r, peer, memory)
	if err != nil {
		return err
	}
	about, text := fleet.KnowledgeVersion{Kind: kindFile, By: caller.By}, gateway.Text(content)
	current := v.item(in.Name).version(0)
	switch {
	case isModel:
		m, err := model.Decode(text)
		if err != nil {
			return err
		}
		content, about.Kind = text, m.Kind
	case json.Valid(text) && utf8.Valid(text):
		about.Kind = kindJSON
	case current != nil && current.Kind == kindJSON:
		// A slip of the editor would leave every rule that uses it without its values.
		return fleet.Invalid("%s is JSON, and this is not", in.Name).WithHint("mend it; or, to make it a file, remove it first")
	}
	it, err := s.add(ctx, in.Name, content, about, in.ChangeLimit, func(it *item) {
		if in.Bots == noBots {
			it.Bots = ""
		} else if in.Bots != "" {
			it.Bots = in.Bots
		}
		if from := entry.Spec.From; from != "" && !slices.Contains(it.Streams, from) {
			it.Streams = append(it.Streams, from)
		}
	})
	if err != nil {
		return err
	}
	event := fleet.Event{Type: fleet.EventKnowledgePut, By: caller.By, Detail: fmt.Sprintf("%s: version %d, of %d bytes, for bots %q", in.Name, it.Current, len(content), it.Bots)}
	event.Detail += v.item(in.Name).was()
	if err := s.Events.Record(event); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(append(encode(s.describe(caller, in.Name)), '\n'))
	return nil
}

// was ends a line of the audit log with what it takes to put the name back as it is now.
func (it *item) was() string {
	current := it.version(0)
	if current == nil {
		return ""
	}
	return fmt.Sprintf("; it was version %d, sha256 %s, for bots %q", current.Version, current.SHA256, it.Bots)
}

func readBody(r *http.Request, peer *share.Peer, memory *share.Claim) (content []byte, err error) {
	if r.ContentLength <= fleet.MaxKnowledgeSize {
		content, err = gateway.ReadBody(r, peer, memory, fleet.MaxKnowledgeSize)
	}
	switch {
	case r.ContentLength > fleet.MaxKnowledgeSize || len(content) > fleet.MaxKnowledgeSize:
		return nil, fleet.Problemf(http.StatusRequestEntityTooLarge, "the value is larger than the limit of %d MiB", fleet.MaxKnowledgeSize>>20).WithHint("`edgectl cp` takes files of any size")
	case err != nil:
		return nil, err
	case len(content) == 0:
		return nil, fleet.Invalid("the value is empty, as from a command that failed").WithHint("nothing was changed")
	}
	return content, nil
}

func (s *Service) serveTrain(ctx context.Context, caller *gateway.Caller, in *trainInput) (*fleet.Training, error) {
	if err := s.findToChange(caller, in.Name); err != nil {
		return nil, err
	}
	return s.train(ctx, in.Name, caller.By, in.Force)
}

func (s *Service) serveRollback(_ context.Context, caller *gateway.Caller, in *rollbackInput) (*fleet.Knowledge, error) {
	if err := s.findToChange(caller, in.Name); err != nil {
		return nil, err
	}
	var was string
	it, err := s.change(in.Name, in.ChangeLimit, func(it *item) error {
		was = it.was()
		number := in.Version
		if number == 0 && it.Current > 0 && it.Current == it.Versions[0].Version {
			return fleet.Conflict("%s has no version before %d to go back to", in.Name, it.Current)
		} else if number == 0 {
			number = it.Current - 1
		}
		if it.version(number) == nil {
			return it.noSuchVersion(number)
		}
		it.Current = number
		return nil
	})
	if err != nil {
		return nil, err
	}
	event := fleet.Event{Type: fleet.EventKnowledgeRolledBack, By: caller.By, Detail: fmt.Sprintf("%s: to version %d", in.Name, it.Current) + was}
	if err := s.Events.Record(event); err != nil {
		return nil, err
	}
	return s.describe(caller, in.Name), nil
}

func (s *Service) serveRemove(_ context.Context, caller *gateway.Caller, in *removeInput) (*fleet.Knowledge, error) {
	if err := s.findToChange(caller, in.Name); err != nil {
		return nil, err
	}
	was, detail := s.describe(caller, in.Name), in.Name
	if _, err := s.change(in.Name, in.ChangeLimit, func(it *item) error {
		detail += it.was()
		it.Versions, it.Training = nil, nil
		return nil
	}); err != nil {
		return nil, err
	}
	if err := s.Events.Record(fleet.Event{Type: fleet.EventKnowledgeRemoved, By: caller.By, Detail: detail}); err != nil {
		return nil, err
	}
	return was, nil
}
