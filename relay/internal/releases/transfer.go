package releases

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/relay/internal/content"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

func (s *Service) mountFiles(g *gateway.Gateway) {
	s.Content.Register(release.Scope, content.User{Needed: s.needed, MayUpload: mayUpload, Owed: s.lookupFor})
	g.Raw(gateway.Route{Pattern: "GET " + release.DeltasPath + "{digest}", Need: gateway.Bot}, s.nameDelta)
	g.Raw(gateway.Route{Pattern: "PUT " + release.FilesPath + "{digest}", Need: gateway.Operator}, s.uploadPacked)
	g.Raw(gateway.Route{Pattern: "GET " + release.FilesPath + "{digest}", Need: gateway.Bot}, s.downloadPacked)
}

func (s *Service) needed() map[string][]string {
	digests := s.catalog.Load().digests()
	for _, made := range s.deltas.all() {
		if slices.Contains(digests, made.from) && slices.Contains(digests, made.to) {
			digests = append(digests, made.file.SHA256)
		}
	}
	return map[string][]string{"": digests}
}

func mayUpload(caller *gateway.Caller, name string) error {
	if name != "" {
		return fleet.Invalid("the scope of releases and plugins is %s, with no name", release.Scope)
	}
	if !caller.MayUse(PluginsAction) {
		return fleet.Denied("%s may neither publish releases nor change plugins", caller.By).WithHint("ask an admin for more access")
	}
	return nil
}

// owed returns the digests of the files that a bot has been told to have.
func (s *Service) owed(bot *registry.Bot) (digests []string) {
	if bot == nil {
		return nil
	}
	if ordered := s.upgrades.Ordered(bot); ordered != nil {
		digests = appendDigests(digests, ordered.Files)
	}
	for _, p := range s.catalog.Load().of(bot) {
		digests = appendDigests(digests, p.Files)
	}
	return digests
}

func (s *Service) lookupFor(_ context.Context, bot *registry.Bot, _ string) (content.Lookup, error) {
	owed := s.owed(bot)
	for _, made := range s.deltas.all() {
		if made.file.Size > 0 && slices.Contains(owed, made.to) {
			owed = append(owed, made.file.SHA256)
		}
	}
	return func(digest string) (content.Source, error) {
		if !slices.Contains(owed, digest) {
			return content.Source{}, content.ErrNotOwed
		}
		return content.Stored, nil
	}, nil
}

// askedFor returns the file that a bot's request names, if the bot has been told to have it.
func (s *Service) askedFor(r *http.Request) (digest string, err error) {
	digest = r.PathValue("digest")
	if !slices.Contains(s.owed(s.Registry.BotOf(gateway.CallerOf(r.Context()))), digest) {
		return "", content.ErrNotOwed
	}
	return digest, nil
}

func (s *Service) nameDelta(w http.ResponseWriter, r *http.Request) error {
	digest, err := s.askedFor(r)
	if err != nil {
		return err
	}
	file, err := s.delta(r.Context(), r.URL.Query().Get("from"), digest)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(file) // the bot asks again
	return nil
}

// uploadPacked takes one file as zstd, as version 0.1.0 and plain HTTP clients send it.
func (s *Service) uploadPacked(w http.ResponseWriter, r *http.Request) error {
	digest := r.PathValue("digest")
	return s.Content.Receive(w, r, release.Scope, func(intake *content.Intake, body io.Reader) error {
		if !release.IsDigest(digest) {
			return fleet.Invalid("%q is not a SHA-256 digest", fleet.Clip(digest, 80))
		}
		unpacked := release.Decompressor(io.LimitReader(body, release.Packed(fleet.MaxExecutable)))
		defer unpacked.Close()
		return intake.Put(r.Context(), endsAtFailure{io.LimitReader(unpacked, fleet.MaxExecutable)}, func(file fleet.Content) error {
			if file.SHA256 != digest {
				return fleet.Invalid("the upload is not zstd of a file with that digest: it changed, or was cut short")
			}
			return nil
		})
	})
}

// endsAtFailure leaves it to the digest to show that something went wrong.
type endsAtFailure struct{ io.Reader }

func (r endsAtFailure) Read(into []byte) (int, error) {
	n, err := r.Reader.Read(into)
	if err != nil {
		return n, io.EOF
	}
	return n, nil
}

// downloadPacked sends a file or a delta as zstd, as version 0.1.0 fetches it.
func (s *Service) downloadPacked(w http.ResponseWriter, r *http.Request) error {
	packed, err := s.openPacked(r)
	if err != nil {
		return err
	}
	offset, _ := strconv.ParseInt(r.URL.Query().Get("offset"), 10, 64) // with none, it starts at the top
	offset = min(max(offset, 0), packed.Size())
	rest := io.NewSectionReader(packed, offset, packed.Size()-offset)
	return s.Content.Send(w, r, func(w http.ResponseWriter, _ io.Reader) error {
		w.Header().Set("Content-Type", "application/zstd")
		w.Header().Set("Content-Length", strconv.FormatInt(rest.Size(), 10))
		_, _ = io.Copy(w, rest) // the bot knows a short answer by its length, and resumes
		return nil
	})
}

func (s *Service) openPacked(r *http.Request) (*io.SectionReader, error) {
	digest, err := s.askedFor(r)
	if err != nil {
		return nil, err
	}
	from := r.URL.Query().Get("from")
	if from == "" {
		return s.Content.OpenPacked(digest)
	}
	file, err := s.delta(r.Context(), from, digest)
	if err != nil {
		return nil, err
	}
	return s.Content.Open(r.Context(), file.SHA256) // a delta is zstd already
}
