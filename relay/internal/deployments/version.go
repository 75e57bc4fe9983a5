package deployments

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/rollouts"
	"github.com/edgectl/edgectl/relay/internal/templates"
)

// maxOrder lets a bot's document hold as many orders as it may have, with their names.
const maxOrder = wire.MaxDocument/deployment.MaxPerBot - 256

// The modes of a new file from a template that has none given. Variables are often secrets.
const templateMode, secretMode fs.FileMode = 0o644, 0o600

// version is one revision of a deployment, ready to give orders. Only its notes change.
type version struct {
	header
	notes  *notes
	target fleet.Target
	// fault, if set, is why it can give no order. What follows may then be incomplete.
	fault error

	vars map[string]any
	// order is the same for all bots. Its files that come from templates have the digests of those.
	order     deployment.Order
	templates map[string]*templates.Template // by path on the bot
	facts     []string
	// files are all that order expands to, and stored the digests of what a bot may fetch as it is.
	files  []deployment.File
	stored map[string]bool
}

// open reads what a revision needs from the store of files. A failure becomes its fault.
func (s *Service) open(ctx context.Context, h header, n *notes) *version {
	v := &version{header: h, notes: n, templates: map[string]*templates.Template{}, stored: map[string]bool{}}
	v.target, v.fault = fleet.ParseGrant(h.Entry.Bots)
	if v.fault == nil {
		v.fault = s.readFiles(ctx, v)
	}
	if v.fault == nil {
		v.fault = s.fillVars(v)
	}
	return v
}

// Seal implements fleetfile.Deployer.
func (s *Service) Seal(spec *config.Deployment) (string, error) {
	if len(spec.Vars) == 0 {
		return "", nil
	}
	vars, err := spec.FillVars(s.FleetFile.Variables())
	if err != nil {
		return "", err
	}
	mac := hmac.New(sha256.New, s.Secret)
	err = json.NewEncoder(mac).Encode(vars)
	return hex.EncodeToString(mac.Sum(nil)), err
}

// fillVars refuses values that are not those that were applied, since they would reach all bots at once, with no rollout.
func (s *Service) fillVars(v *version) error {
	spec := &v.Entry.Spec
	seal, err := s.Seal(spec)
	if err != nil {
		return err
	}
	if seal != spec.Seal {
		return fleet.Conflict("a variable that it takes from the relay's environment has changed since it was applied").
			WithHint("`edgectl apply` rolls out the new value")
	}
	v.vars, err = spec.FillVars(s.FleetFile.Variables())
	return err
}

func (s *Service) readFiles(ctx context.Context, v *version) (err error) {
	spec := &v.Entry.Spec
	v.order = deployment.Order{
		Revision: v.Revision, Activate: spec.Activate, Check: spec.Check, Probation: spec.Probation, OnlyReport: spec.OnlyReport, Every: spec.Every,
	}
	for _, onBot := range slices.Sorted(maps.Keys(spec.Files)) {
		if err := s.addPath(ctx, v, onBot, spec.Files[onBot]); err != nil {
			return err
		}
	}
	slices.Sort(v.facts)
	v.facts = slices.Compact(v.facts)
	if len(v.order.Encode()) > maxOrder {
		return fleet.Invalid("its paths and arguments come to more than the limit of %d KiB", maxOrder>>10).WithHint("send whole folders, or split it")
	}
	v.files, err = v.order.Expand(func(manifest deployment.Blob) ([]byte, error) {
		v.stored[manifest.SHA256] = true
		return s.Content.ReadAll(ctx, manifest.SHA256, deployment.MaxManifest)
	})
	for _, f := range v.files {
		if f.IsRegular() && v.templates[f.Path] == nil {
			v.stored[f.SHA256] = true
		}
	}
	return err
}

func (s *Service) addPath(ctx context.Context, v *version, onBot string, p config.DeployedPath) error {
	blob := deployment.Blob{SHA256: p.Source.SHA256, Size: p.Source.Size}
	if p.Source.Kind == fleet.SourceFolder {
		v.order.Trees = append(v.order.Trees, deployment.Tree{Path: onBot, Manifest: blob, Mode: p.Mode, Owner: p.Owner})
		return nil
	}
	f := deployment.File{Path: onBot, Blob: blob, Mode: fs.FileMode(p.Source.Mode), KeepMode: true, Owner: p.Owner}
	if p.IsTemplate {
		text, err := s.Content.ReadAll(ctx, blob.SHA256, templates.MaxText)
		if err != nil {
			return err
		}
		t, err := templates.Parse(p.Local, text)
		if err != nil {
			return err
		}
		v.templates[onBot], v.facts = t, append(v.facts, t.Facts()...)
		f.Mode, f.Secret = templateMode, t.UsesVars()
		if f.Secret {
			f.Mode = secretMode
		}
	}
	if p.Mode != nil {
		f.Mode, f.KeepMode = *p.Mode, false
	}
	v.order.Files = append(v.order.Files, f)
	return nil
}

func (v *version) isFor(bot *registry.State) bool {
	return !bot.Gone() && v.target.Match(&bot.View)
}

// whyOnHold is empty if the version can give orders.
func (v *version) whyOnHold() string {
	if v.fault == nil {
		return ""
	}
	return "the deployment is on hold: " + v.fault.Error()
}

func (v *version) dataFor(bot *fleet.Bot) *templates.Data {
	return &templates.Data{Name: bot.Name, Labels: bot.Labels, Facts: v.notes.fix(bot.Name, v.facts, bot.Facts), Vars: v.vars}
}

// orderFor renders the templates for a bot. It puts those that fit in the order itself.
func (v *version) orderFor(bot *fleet.Bot) (*deployment.Order, error) {
	if v.fault != nil {
		return nil, v.fault
	}
	order := v.order
	order.Attempt, order.Files = v.notes.attempt(bot.Name), slices.Clone(order.Files)
	data, room := v.dataFor(bot), deployment.MaxInline
	for i := range order.Files {
		f := &order.Files[i]
		t := v.templates[f.Path]
		if t == nil {
			continue
		}
		text, err := t.Render(data)
		if err != nil {
			return nil, err
		}
		f.Blob = deployment.BlobOf(text)
		if len(text) <= room {
			f.Inline, room = text, room-len(text)
		}
	}
	return &order, nil
}

// encode leaves the rendered files to be fetched if the order is too large with them.
func encode(order *deployment.Order) json.RawMessage {
	encoded := order.Encode()
	if len(encoded) <= maxOrder {
		return encoded
	}
	for i := range order.Files {
		order.Files[i].Inline = nil
	}
	return order.Encode()
}

func (v *version) change(bots []*registry.Bot, unchanged func(*registry.Bot) bool) rollouts.Change {
	return rollouts.Change{
		Subject: subjectOf(v.Name), Revision: v.Revision, Target: v.Entry.Bots, Bots: bots, Unchanged: unchanged,
		Pace: v.Pace, Probation: v.Entry.Spec.Probation, By: v.By, Action: fleet.DeployAction(v.Name), Document: deployment.Document,
	}
}

// within returns err as a problem that begins with where it arose.
func within(err error, format string, args ...any) *fleet.Problem {
	problem := *fleet.AsProblem(err)
	problem.Detail = fmt.Sprintf(format, args...) + ": " + problem.Detail
	return &problem
}
