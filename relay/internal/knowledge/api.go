package knowledge

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/rule"
	"github.com/edgectl/edgectl/internal/eventstream"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/share"
)

const (
	// maxDownloads is how many files are sent at once. Each holds a chunk in memory.
	maxDownloads = 512
	// A download is cut if 32 KiB take pieceTime to leave, or busyPieceTime while others wait.
	pieceTime, busyPieceTime = 2 * time.Minute, 10 * time.Second
)

type nameInput struct {
	Name string `path:"name"`
}

type getInput struct {
	Name   string `path:"name"`
	Accept string `header:"Accept" doc:"With text/event-stream the answer is the version in force, and then each next one."`
	LastID string `header:"Last-Event-ID" doc:"Resume: this version is not sent again."`
}

type versionInput struct {
	Name    string `path:"name"`
	Version int    `query:"version" minimum:"0"`
}

type rollbackInput struct {
	gateway.ChangeLimit
	Name    string `path:"name"`
	Version int    `query:"version" minimum:"0"`
}

type removeInput struct {
	gateway.ChangeLimit
	Name string `path:"name"`
}

type putInput struct {
	gateway.Consent
	Name string `path:"name"`
	Bots string `query:"bots" doc:"The target that it is pushed to, or none. By default that stays as it was."`
}

type trainInput struct {
	Name  string `path:"name"`
	Force bool   `query:"force" doc:"Push it even if it is worse than the version in force."`
}

type rulesInput struct {
	Bots string `query:"bots" doc:"A target."`
}

// Mount adds the routes of knowledge and rules.
func (s *Service) Mount(g *gateway.Gateway) {
	route := func(pattern string, need gateway.Need, id, summary string, media ...string) gateway.Route {
		return gateway.Route{Pattern: pattern, Need: need, ID: id, Summary: summary, Media: media}
	}
	gateway.Handle(g, route("GET /v1/knowledge", gateway.Viewer, "list-knowledge", "List knowledge and models"), s.serveList)
	gateway.HandleStream[getInput, fleet.Knowledge](g,
		route("GET /v1/knowledge/{name}", gateway.Viewer, "get-knowledge", "Get or watch the version in force", "application/json", eventstream.MediaType), s.serveGet)
	gateway.HandleStream[versionInput, struct{}](g,
		route("GET /v1/knowledge/{name}/content", gateway.Viewer, "get-knowledge-content", "Give the bytes of a version, by default the one in force", "application/octet-stream"), s.serveContent)
	gateway.Handle(g, route("GET /v1/knowledge/{name}/bots", gateway.Viewer, "list-knowledge-holders", "Say which bot has which version"), s.serveHolders)
	gateway.HandleStream[putInput, fleet.Knowledge](g,
		route("PUT /v1/knowledge/{name}", gateway.Operator, "put-knowledge", "Make the body the next version", "application/json"), s.servePut)
	gateway.Handle(g, route("POST /v1/knowledge/{name}/train", gateway.Operator, "train", "Train a model, and wait"), s.serveTrain)
	gateway.Handle(g, route("POST /v1/knowledge/{name}/rollback", gateway.Operator, "roll-back-knowledge", "Put a kept version into force, by default the one before"), s.serveRollback)
	gateway.Handle(g, route("DELETE /v1/knowledge/{name}", gateway.Operator, "remove-knowledge", "Remove all versions of a name"), s.serveRemove)
	gateway.Handle(g, route("GET /v1/rules", gateway.Viewer, "list-rules", "Say how each rule is getting on, on each bot"), s.serveRules)
	g.Raw(gateway.Route{Pattern: "GET " + rule.FilesPath + "{digest}", Need: gateway.Bot}, s.downloader())
}

// find returns the present view, if the caller may see the name in it.
func (s *Service) find(caller *gateway.Caller, name string) (*view, error) {
	v, _ := s.now()
	if s.visible(v, caller, name) {
		return v, nil
	}
	return nil, fleet.NotFound("there is no knowledge %q", fleet.Clip(name, 80)).WithHint("`edgectl knowledge` lists what there is").Suggest(name, s.names(v, caller))
}

func (s *Service) names(v *view, caller *gateway.Caller) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.audiences)), func(name string) bool { return !s.visible(v, caller, name) })
}

func (s *Service) describe(caller *gateway.Caller, name string) *fleet.Knowledge {
	v, _ := s.now()
	return v.describe(name, s.holders(v, caller, name)[name])
}

func (s *Service) serveList(_ context.Context, caller *gateway.Caller, _ *struct{}) ([]fleet.Knowledge, error) {
	v, _ := s.now()
	names := s.names(v, caller)
	all, holders := []fleet.Knowledge{}, s.holders(v, caller, names...)
	for _, name := range names {
		all = append(all, *v.describe(name, holders[name]))
	}
	return all, nil
}

func (s *Service) serveHolders(_ context.Context, caller *gateway.Caller, in *nameInput) ([]fleet.KnowledgeHolder, error) {
	v, err := s.find(caller, in.Name)
	if err != nil {
		return nil, err
	}
	return append([]fleet.KnowledgeHolder{}, s.holders(v, caller, in.Name)[in.Name]...), nil
}

func (s *Service) serveRules(_ context.Context, caller *gateway.Caller, in *rulesInput) ([]fleet.Rule, error) {
	all, bots := []fleet.Rule{}, s.Registry.All()
	if in.Bots != "" {
		var err error
		if bots, err = s.Registry.Match(in.Bots, registry.SeenBy(caller)); err != nil {
			return nil, err
		}
	}
	for _, bot := range bots {
		if registry.SeenBy(caller)(bot) {
			all = append(all, s.ruleStatuses(caller, bot)...)
		}
	}
	return all, nil
}

// withValue returns a fleet.Knowledge, as one line.
func (s *Service) withValue(ctx context.Context, v *view, caller *gateway.Caller, name string) ([]byte, error) {
	k := v.describe(name, s.holders(v, caller, name)[name])
	if current := v.item(name).version(0); current != nil && current.Kind != kindFile && current.Size <= fleet.MaxKnowledgeValue {
		content, err := s.content(ctx, current)
		if err != nil {
			return nil, err
		}
		k.Value = gateway.Text(content)
	}
	return json.Marshal(k)
}

func (s *Service) serveGet(w http.ResponseWriter, r *http.Request, in *getInput) error {
	caller := gateway.CallerOf(r.Context())
	if eventstream.Wanted(in.Accept) {
		return s.watch(w, r, caller, in)
	}
	v, err := s.find(caller, in.Name)
	if err != nil {
		return err
	}
	body, err := s.withValue(r.Context(), v, caller, in.Name)
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(append(body, '\n'))
	}
	return err
}

// watch waits for a name that there is not yet, as it does for one that the caller may not see.
func (s *Service) watch(w http.ResponseWriter, r *http.Request, caller *gateway.Caller, in *getInput) error {
	if err := fleet.CheckKnowledgeName(in.Name); err != nil {
		return err
	}
	ctx := r.Context()
	out := eventstream.Open(w)
	sent := in.LastID
	for {
		v, changed := s.now()
		if current := v.item(in.Name).version(0); current != nil && s.visible(v, caller, in.Name) {
			if id := fmt.Sprintf("%d-%.8s", current.Version, current.SHA256); id != sent {
				body, err := s.withValue(ctx, v, caller, in.Name)
				if err != nil {
					return nil // it resumes on its next request
				}
				out.Add(eventstream.Event{ID: id, Data: body})
				sent = id
			}
		}
		if !out.Await(ctx, changed) {
			return nil
		}
	}
}

func (it *item) noSuchVersion(number int) error {
	if len(it.Versions) == 0 {
		return fleet.NotFound("%s has no version yet", it.Name).WithHint("`edgectl knowledge train` or `put` gives it one")
	}
	return fleet.NotFound("%s has no version %d", it.Name, number).WithHint("those from %d to %d are kept", it.Versions[0].Version, it.Newest)
}

func (s *Service) serveContent(w http.ResponseWriter, r *http.Request, in *versionInput) error {
	v, err := s.find(gateway.CallerOf(r.Context()), in.Name)
	if err != nil {
		return err
	}
	wanted := v.item(in.Name).version(in.Version)
	if wanted == nil {
		return v.item(in.Name).noSuchVersion(in.Version)
	}
	return s.send(w, r, wanted, 0)
}

func (s *Service) send(w http.ResponseWriter, r *http.Request, v *version, offset int64) error {
	peer := share.NewPeer(w)
	leave, err := s.downloading.Enter(r.Context(), gateway.CallerOf(r.Context()).By, peer)
	if err != nil {
		return err
	}
	defer leave()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Length", strconv.FormatInt(v.Size-offset, 10))
	if _, err := io.CopyN(peer.Response(pieceTime), s.blobs.Read(r.Context(), v.Blob, offset), v.Size-offset); err != nil {
		panic(http.ErrAbortHandler) // so that the caller does not take what it has for the whole
	}
	return nil
}

// downloader serves a bot the versions that it has been told to have, and no others.
func (s *Service) downloader() func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		var found *version
		if bot := s.Registry.BotOf(gateway.CallerOf(r.Context())); bot != nil {
			for _, wanted := range s.viewFor(bot).wanted(bot) {
				if wanted.SHA256 == r.PathValue("digest") {
					found = wanted
				}
			}
		}
		if found == nil {
			return fleet.NotFound("the relay has no such file for this bot")
		}
		offset, _ := strconv.ParseInt(r.URL.Query().Get("offset"), 10, 64) // with none, it starts at the top
		return s.send(w, r, found, min(max(offset, 0), found.Size))
	}
}
