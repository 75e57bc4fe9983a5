package relay

import (
	"context"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet/job/drivers"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/trial"
	"github.com/edgectl/edgectl/relay/internal/consoles"
	"github.com/edgectl/edgectl/relay/internal/content"
	"github.com/edgectl/edgectl/relay/internal/deployments"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/entities"
	"github.com/edgectl/edgectl/relay/internal/erasing"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/files"
	"github.com/edgectl/edgectl/relay/internal/fleetfile"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/jobs"
	"github.com/edgectl/edgectl/relay/internal/knowledge"
	"github.com/edgectl/edgectl/relay/internal/queues"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/releases"
	"github.com/edgectl/edgectl/relay/internal/revocations"
	"github.com/edgectl/edgectl/relay/internal/rollouts"
	"github.com/edgectl/edgectl/relay/internal/runs"
	"github.com/edgectl/edgectl/relay/internal/sinks"
	"github.com/edgectl/edgectl/relay/internal/sso"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/internal/streams"
	"github.com/edgectl/edgectl/relay/lake"
)

// services are all that runs over a store: for the life of a relay that is alone, and on a cluster for one term as the lead.
type services struct {
	*Relay
	closers
	// opened is when they became ready to serve.
	opened time.Time

	store       *store.Store
	timekeeper  *store.Timekeeper
	revocations *revocations.Service
	events      *events.Logs
	registry    *registry.Registry
	hub         *hub.Hub
	runs        *runs.Service
	documents   *documents.Service
	content     *content.Service
	gateway     *gateway.Gateway
	releases    *releases.Service
	rollouts    *rollouts.Service
	streams     *streams.Service
	fleetFile   *fleetfile.Service
	deployments *deployments.Service
	lake        *lake.Service
	foundLake   atomic.Bool
	entities    *entities.Service
	queues      *queues.Service
	sinks       *sinks.Service
}

// openServices reads the store, which closing the services closes too.
func (r *Relay) openServices(ctx context.Context, s *store.Store) (*services, error) {
	all := &services{Relay: r, store: s}
	all.onClose(s.Close)
	err := all.open(ctx,
		all.openAuthority, all.openSafeguards, all.openCore, all.openContent, all.openUpgrades, all.openStreams, all.openConsoles, all.openCollectors, all.openDeployments,
		all.openLake, all.openEntities, all.openSinks, all.openKnowledge, all.openJobs, all.openErasing, all.openBackup,
		all.resumeFleetFile, all.openPresence, all.openPolicies, all.openHold, all.startFreeingContent, all.keepTime, all.welcomeAdmin,
	)
	if err != nil {
		return nil, err
	}
	return all, nil
}

// halt comes before the requests are ended, so that the links' end is not taken for the bots' going away.
func (r *services) halt() {
	r.hub.Stop()
	r.runs.Stop()
}

func (r *services) openCore(ctx context.Context) (err error) {
	if r.events, err = events.Open(ctx, r.store); err != nil {
		return err
	}
	r.onClose(r.events.Close)
	r.registry, err = registry.Open(ctx, registry.Config{
		Store: r.store, Events: r.events, Relay: r.addressesFor, CA: r.authority.Fingerprint(),
		Invites: filepath.Join(r.config.Data, invitesFolder), Version: r.config.Version,
	})
	if err != nil {
		return err
	}
	r.onClose(r.registry.Close)
	if err := r.registry.RecheckRevocations(ctx); err != nil {
		return err
	}
	r.hub = hub.New(r.registry, hub.StoredRecords{}, r.events, r.config.Log)
	r.onClose(r.hub.Stop)
	r.runs, err = runs.Open(ctx, runs.Config{
		Store: r.store, Registry: r.registry, Hub: r.hub, Events: r.events, Note: r.events.Note,
		Limits: runs.Limits{History: r.config.History, Runs: r.config.HistoryRuns, Patience: r.config.Patience},
	})
	if err != nil {
		return err
	}
	r.onClose(r.runs.Close)
	r.revocations, err = revocations.Open(ctx, revocations.Config{
		Store: r.store, Registry: r.registry, Hub: r.hub, Events: r.events, Key: r.authority.Key, Log: r.config.Log,
	})
	if err != nil {
		return err
	}
	r.documents = documents.New(r.hub, r.registry, r.store.OnHold)

	r.gateway = gateway.New(r.registry, r.config.Version, r.events.Note)
	r.registry.Mount(r.gateway)
	(&sso.Service{Provider: r.config.OIDC, Registry: r.registry}).Mount(r.gateway)
	r.events.Mount(r.gateway, r.registry.View, r.registry.CheckFilter)
	r.hub.Mount(r.gateway)
	r.runs.Mount(r.gateway)
	(&files.Service{Registry: r.registry, Hub: r.hub, Events: r.events, Dir: r.config.Data}).Mount(r.gateway)
	r.mountMonitoring()
	return r.revocations.Mount(r.gateway, r.documents)
}

func (r *services) openContent(ctx context.Context) (err error) {
	r.content, err = content.Open(ctx, content.Config{
		Store: r.store, Registry: r.registry, Log: r.config.Log, Quota: r.config.ContentQuota, Grace: r.config.ContentGrace,
		IsDiskLow: func() bool { return r.streams.IsDiskLow() }, // they are opened later
	})
	if err != nil {
		return err
	}
	r.onClose(r.content.Close)
	r.content.Mount(r.gateway)
	return nil
}

// startFreeingContent comes after every service that keeps files, and so stops before them.
func (r *services) startFreeingContent(context.Context) error {
	r.content.Start()
	r.onClose(r.content.Close)
	return nil
}

func (r *services) openUpgrades(ctx context.Context) error {
	signed, err := releases.Open(ctx, releases.Config{
		Store: r.store, Registry: r.registry, Events: r.events, Documents: r.documents, Hub: r.hub, Content: r.content, Log: r.config.Log,
	})
	if err != nil {
		return err
	}
	r.releases = signed
	r.onClose(signed.Close)
	moves, err := rollouts.Open(ctx, rollouts.Config{
		Store: r.store, Registry: r.registry, Events: r.events, Documents: r.documents, Releases: signed, Runs: r.runs, Patience: r.config.Patience,
	})
	if err != nil {
		return err
	}
	r.rollouts = moves
	r.onClose(moves.Close)
	signed.Mount(r.gateway, moves)
	moves.Mount(r.gateway)
	return nil
}

func (r *services) openStreams(ctx context.Context) (err error) {
	r.streams, err = streams.Open(ctx, streams.Config{
		Store: r.store, Registry: r.registry, Events: r.events, Log: r.config.Log, Reserve: r.config.DiskReserve,
	})
	if err != nil {
		return err
	}
	r.onClose(r.streams.Close)
	r.streams.Mount(r.gateway)

	r.queues, err = queues.Open(r.streams)
	if err != nil {
		return err
	}
	r.onClose(r.queues.Close)
	r.queues.Mount(r.gateway)
	return nil
}

func (r *services) openConsoles(ctx context.Context) error {
	service, err := consoles.Open(ctx, consoles.Config{
		Store: r.store, Registry: r.registry, Hub: r.hub, Events: r.events, IsDiskLow: r.streams.IsDiskLow,
		Retain: r.config.RecordingsRetain, Quota: r.config.RecordingsQuota,
	})
	if err != nil {
		return err
	}
	r.onClose(service.Close)
	service.Mount(r.gateway)
	return nil
}

func (r *services) openCollectors(ctx context.Context) (err error) {
	r.fleetFile, err = fleetfile.Open(ctx, fleetfile.Config{
		Store: r.store, Registry: r.registry, Documents: r.documents, Rollouts: r.rollouts, Streams: r.streams, Events: r.events, Log: r.config.Log,
		Kinds: r.config.Connectors, Dir: r.config.Data, Private: []string{r.config.Data, string(r.config.Operator)},
	})
	if err != nil {
		return err
	}
	r.onClose(r.fleetFile.Close)
	r.fleetFile.Mount(r.gateway)
	return nil
}

// resumeFleetFile comes after every service that gives bots a part of the fleet file.
func (r *services) resumeFleetFile(context.Context) error { return r.fleetFile.Resume() }

func (r *services) openDeployments(ctx context.Context) error {
	secret, err := r.authority.Key.MarshalText()
	if err != nil {
		return err
	}
	r.deployments, err = deployments.Open(ctx, deployments.Config{
		Store: r.store, Registry: r.registry, Hub: r.hub, Events: r.events, Documents: r.documents, Content: r.content,
		Rollouts: r.rollouts, FleetFile: r.fleetFile, Log: r.config.Log, Secret: secret,
	})
	if err != nil {
		return err
	}
	r.onClose(r.deployments.Close)
	r.deployments.Mount(r.gateway)
	return nil
}

func (r *services) openEntities(ctx context.Context) (err error) {
	r.entities = entities.New(entities.Config{Store: r.store, Registry: r.registry, Streams: r.streams, Log: r.config.Log})
	r.onClose(r.entities.Close)
	r.entities.Mount(r.gateway)
	// Follow calls back at once with the revision in force, whose fault keeps the relay from starting.
	opened := false
	r.fleetFile.Follow(func(plan *config.Plan) {
		failure := r.entities.Apply(context.WithoutCancel(ctx), plan.File)
		if !opened {
			opened, err = true, failure
		} else if failure != nil {
			r.config.Log.Error("the fleet file's entities are not wholly in force", "error", failure)
		}
	})
	return err
}

func (r *services) openSinks(context.Context) error {
	r.sinks = sinks.New(sinks.Config{
		Streams: r.streams, Entities: r.entities, Events: r.events, Log: r.config.Log, Kinds: r.config.Connectors, Env: r.fleetFile.Env,
		Held: r.store.Held, Resumed: r.store.Resumed(), Passes: trial.OpenPasses(r.config.Data, "sinks", r.config.Log),
	})
	r.onClose(r.sinks.Close)
	r.sinks.Mount(r.gateway)
	r.fleetFile.Follow(r.sinks.Apply)
	return nil
}

// openErasing comes after every service that keeps something of a stream, and so stops before them.
func (r *services) openErasing(ctx context.Context) error {
	service := erasing.Open(ctx, erasing.Config{
		Store: r.store, Streams: r.streams, Queues: r.queues, Lake: r.lake, Entities: r.entities, Sinks: r.sinks, FleetFile: r.fleetFile, Log: r.config.Log,
	})
	r.onClose(service.Close)
	service.Mount(r.gateway)
	return nil
}

func (r *services) openKnowledge(ctx context.Context) error {
	service, err := knowledge.Open(ctx, knowledge.Config{
		Store: r.store, Registry: r.registry, Documents: r.documents, FleetFile: r.fleetFile, Events: r.events, Lake: r.lake, Log: r.config.Log,
	})
	if err != nil {
		return err
	}
	r.onClose(service.Close)
	service.Mount(r.gateway)
	r.fleetFile.Follow(func(plan *config.Plan) { service.Apply(plan.File) })
	return nil
}

func (r *services) openJobs(ctx context.Context) error {
	staging, err := objects.MakeFolder(filepath.Join(r.config.Data, "jobs"))
	if err != nil {
		return err
	}
	r.onClose(func() { _ = staging.Close() })
	service, err := jobs.Open(ctx, jobs.Config{
		Store: r.store, Registry: r.registry, Runs: r.runs, Streams: r.streams, Lake: r.lake, Events: r.events, Log: r.config.Log,
		Drivers: drivers.All(), Env: r.fleetFile.Env, Staging: staging, Private: r.fleetFile.Private,
	})
	if err != nil {
		return err
	}
	r.onClose(service.Close)
	service.Mount(r.gateway)
	r.fleetFile.Follow(service.Apply)
	return nil
}
