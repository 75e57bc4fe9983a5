package relay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// What a relay keeps in its folder.
const (
	aboutFile     = "relay.json"
	caFile        = "ca.pem"
	storeFolder   = "store"
	invitesFolder = "invites"
)

// format is that of the folder and of everything in the store.
const format = 1

// about stamps the folder, and says what a token needs to those who cannot open the store.
type about struct {
	Format int                  `json:"format"`
	CA     identity.Fingerprint `json:"ca"`
	Relay  transport.Addresses  `json:"relay"`
	// Cluster is true if the store is on a NATS cluster, and not in the folder.
	Cluster bool `json:"cluster,omitempty"`
}

// formatDamaged is the problem of a format that no later version can have written, since that would stamp the authority's copy too.
type formatDamaged struct{ *fleet.Problem }

func (e formatDamaged) Unwrap() error { return e.Problem }

// readAbout returns nil for a new folder. If the file is damaged or missing in one that has been used,
// it returns an about that names no fleet, and the start writes the file again.
func readAbout(data string) (*about, error) {
	path := filepath.Join(data, aboutFile)
	known, err := disk.ReadJSON[about](path, format)
	later, isLater := errors.AsType[*fleet.Problem](err)
	_, isUnreadable := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil:
		return known, nil
	case isLater && readAuthorityCopy(data) != nil:
		later.Hint += fmt.Sprintf("; if there was none, the file is damaged, and `edgectl relay repair --data %s` mends it", data)
		return nil, formatDamaged{later}
	case errors.Is(err, fs.ErrNotExist) && readAuthorityCopy(data) == nil:
		return nil, nil
	case isLater, isUnreadable && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	return &about{}, nil
}

// belongsTo reports whether the folder is one of this authority's fleet. Either of the two files that say so may be damaged.
func (r *Relay) belongsTo(authority *identity.Authority) bool {
	if r.known == nil || r.known.CA == authority.Fingerprint() {
		return true
	}
	pem, _ := os.ReadFile(r.CAFile()) // what cannot be read does not match
	if r.known.CA != (identity.Fingerprint{}) && !bytes.Equal(pem, authority.PEM()) {
		return false
	}
	r.config.Log.Warn("a file was damaged or missing, and is written again", "file", filepath.Join(r.config.Data, aboutFile))
	return true
}

func neverRun(data string) error {
	return fleet.NotFound("no relay has run in %s", data).WithHint("give the relay's folder with --data")
}

func (r *Relay) openFolder(context.Context) (err error) {
	data := r.config.Data
	unlock, err := disk.Lock(data, "relay")
	if err != nil {
		return err
	}
	r.onClose(unlock)
	if r.known, err = readAbout(data); err != nil {
		return err
	}
	folders := []string{invitesFolder}
	if r.config.NATS.URL == "" {
		if r.known != nil && r.known.Cluster {
			return fleet.Invalid("the relay in %s belongs to a NATS cluster, which holds the fleet", data).WithHint("give it --nats")
		}
		folders = append(folders, storeFolder)
	}
	for _, dir := range folders {
		if err := os.MkdirAll(filepath.Join(data, dir), 0o700); err != nil {
			return err
		}
	}
	return nil
}

func (r *Relay) writeAbout() error {
	if r.node == nil {
		if err := writeAuthorityCopy(r.config.Data, r.authority); err != nil {
			return err
		}
	}
	if err := disk.Write(r.CAFile(), r.authority.PEM(), 0o644); err != nil {
		return err
	}
	return disk.WriteJSON(filepath.Join(r.config.Data, aboutFile), &about{format, r.authority.Fingerprint(), r.localAddresses(), r.node != nil})
}

// authorityTable has one row, whose key is the table's name.
const authorityTable = "authority"

// checkNotNew keeps a fleet's relay from beginning another on an empty cluster, which no bot would trust.
// It comes before any table is made, since a restore takes only a cluster that has none.
func (c *candidate) checkNotNew(ctx context.Context) error {
	if c.known == nil && c.authority == nil {
		return nil
	}
	if stored, err := store.Peek[identity.Authority](ctx, c.cluster, authorityTable, authorityTable); err != nil || stored != nil {
		return err
	}
	return fleet.Conflict("the relay in %s belongs to a fleet, and the NATS cluster holds none", c.config.Data).
		WithHint("move the fleet there with `edgectl relay backup` and `restore`, or give an empty --data to start a new one")
}

func (r *services) openAuthority(ctx context.Context) error {
	table, err := store.OpenTable[identity.Authority](ctx, r.store, authorityTable)
	if err != nil {
		return err
	}
	rows, err := table.Rows(ctx)
	switch {
	case err != nil:
		return err
	case len(rows) > 0:
		return r.adopt(rows[0].Value)
	// A new authority would quietly be a new fleet, which no bot trusts.
	case r.node == nil && readAuthorityCopy(r.config.Data) != nil:
		return fleet.Conflict("the store in %s has lost the fleet's authority, and perhaps all else", filepath.Join(r.config.Data, storeFolder)).
			WithHint("restore a backup; or `edgectl relay repair --data %s` puts the authority back, and keeps what is whole", r.config.Data)
	case r.known != nil || r.authority != nil:
		return fleet.Conflict("the store in %s has lost the fleet's authority", r.config.Data).
			WithHint("restore a backup, or remove the folder to start a new fleet")
	}
	authority, err := identity.NewAuthority()
	if err == nil {
		_, err = table.Put(authorityTable, authority, 0)
	}
	if err != nil {
		return err
	}
	return r.adopt(authority)
}

// adopt makes the relay one of this authority's fleet, unless it is another's.
func (r *Relay) adopt(authority *identity.Authority) (err error) {
	ca := authority.Fingerprint()
	if r.authority == nil && !r.belongsTo(authority) || r.authority != nil && r.authority.Fingerprint() != ca {
		return fleet.Conflict("the relay in %s belongs to one fleet, and the store holds another", r.config.Data).WithHint("check --nats, or give an empty --data")
	} else if r.authority != nil {
		return nil
	}
	if r.tls, err = serverTLS(authority, r.hosts(), &r.config); err != nil {
		return err
	}
	r.authority = authority
	if r.node != nil {
		r.node.Authority = authority
	}
	r.updateContext()
	return r.writeAbout()
}

// updateContext keeps the addresses current in the contexts that were made for the fleet on this machine, if there are any.
func (r *Relay) updateContext() {
	folder := r.config.Operator
	if folder == "" {
		return
	}
	for _, base := range []string{"default", recoveryContext} {
		r.updateAddresses(folder.Path(folder.NameFor(base, r.authority.Fingerprint())))
	}
}

func (r *Relay) updateAddresses(path string) {
	profile, err := identity.LoadProfile(path)
	if err != nil {
		return
	}
	// The earlier ones stay behind, as this may be only the trial of a restore.
	if now := r.localAddresses().Then(profile.Relay, identity.MaxAddresses); !slices.Equal(profile.Relay.Direct, now.Direct) {
		profile.Relay = now
		if err := profile.Save(path); err != nil {
			r.config.Log.Warn("the admin's context still has the relay's old address", "error", err)
		}
	}
}

// welcomeAdmin gives a new fleet its admin.
func (r *services) welcomeAdmin(context.Context) error {
	folder, ca := r.config.Operator, r.authority.Fingerprint()
	if folder == "" || !r.registry.IsNew() {
		return nil
	}
	profile := &identity.Profile{Name: registry.FirstAdmin, Relay: r.localAddresses(), CA: ca, Key: identity.NewKey()}
	name, err := folder.Add("default", profile)
	if err != nil {
		return err
	}
	r.newContext.Store(&name)
	return r.registry.AddFirstAdmin(profile.Key.Fingerprint())
}

// AdminInvite returns a token with which someone who can write to the relay's
// folder logs in as a new admin. The relay need not be running yet.
func AdminInvite(data, name string) (token string, err error) {
	known, err := readAbout(data)
	if err != nil {
		return "", err
	}
	if known == nil {
		return "", neverRun(data)
	} else if known.CA == (identity.Fingerprint{}) {
		return "", fleet.Conflict("%s is damaged or missing", filepath.Join(data, aboutFile)).WithHint("start the relay, which writes it again")
	}
	invite := identity.NewToken(true, known.Relay, known.CA)
	if err := registry.WriteInvite(filepath.Join(data, invitesFolder), invite, name); err != nil {
		return "", err
	}
	return invite.Encode(), nil
}
