package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) cpCommand() *cobra.Command {
	var yes bool
	var modeText string
	var request client.CopyRequest
	cmd := &cobra.Command{
		Use:   "cp SRC DST",
		Short: "Copy files and folders to or from bots",
		Long: `Copy a file or a folder. One side is TARGET:PATH, with an absolute PATH, and the other is
on this machine. As with cp, SRC goes inside a DST that is a folder or ends with a slash,
and FOLDER/. stands for a folder's contents. From several bots, each one's copy goes in DST/NAME.

Each file is checked against its digest, keeps its time, and appears whole or not at all. A file
that is replaced keeps its mode, owner and access control list, and a new one gets the source's
mode. A break is waited out, and the same command resumes a copy that was stopped.

A file whose content is there already is not sent, and of a large one only the parts that differ.

` + targetHelp,
		Example: `  edgectl cp shop-17:/var/log/app/app.log .
  edgectl cp prices.csv region=eu:/srv/drop/
  edgectl cp app.conf shop-17:/etc/app/ --mode 0640 --owner app:app
  edgectl cp dist/. role=web:/srv/www --delete --dry-run
  edgectl cp 'shop-*:/var/log/app' logs`,
		Args: takes(2, 2),
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return nil, cobra.ShellCompDirectiveDefault
		},
	}
	cmd.RunE = a.remote(func(ctx context.Context, c *client.Client, args []string) error {
		if cmd.Flags().Changed("mode") {
			mode, err := fleet.ParseMode(modeText)
			if err != nil {
				return err
			}
			request.Mode = &mode
		}
		if cmd.Flags().Changed("owner") {
			if _, _, err := fleet.ParseOwner(request.Owner); err != nil {
				return err
			}
		}
		return a.cp(ctx, c, parseSide(args[0]), parseSide(args[1]), request, yes)
	})
	cmd.Flags().StringVar(&modeText, "mode", "", "give each file this `MODE`, in octal, up to 0777")
	_ = cmd.RegisterFlagCompletionFunc("mode", cobra.FixedCompletions([]string{"0600", "0640", "0644", "0755"}, cobra.ShellCompDirectiveNoFileComp))
	cmd.Flags().StringVar(&request.Owner, "owner", "", "give each file, and each new folder, to this `USER[:GROUP]`")
	_ = cmd.RegisterFlagCompletionFunc("owner", cobra.NoFileCompletions)
	cmd.Flags().BoolVar(&request.Delete, "delete", false, "remove from a folder's destination what the source does not have")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "change nothing, and list what would change")
	yesFlag(cmd, &yes)
	unknownLabelsFlag(cmd, &request.AllowUnknownLabels)
	cmd.Flags().BoolP("recursive", "r", true, "") // for fingers that know scp
	_ = cmd.Flags().MarkHidden("recursive")
	return cmd
}

// side is a path, on the bots of a target if there is one.
type side struct{ target, path string }

// parseSide takes the first colon that an absolute path follows, since a label may hold colons too.
func parseSide(word string) side {
	if filepath.VolumeName(word) != "" || strings.IndexAny(word, `./\`) == 0 {
		return side{path: word}
	}
	if at := regexp.MustCompile(`:([/\\]|[A-Za-z]:[/\\])`).FindStringIndex(word); at != nil {
		return side{word[:at[0]], word[at[0]+1:]}
	}
	if target, path, ok := strings.Cut(word, ":"); ok && !strings.ContainsAny(target, `/\`) {
		return side{target, path}
	}
	return side{path: word}
}

// cp is given the part of the request that flags set.
func (a *App) cp(ctx context.Context, c *client.Client, from, to side, request client.CopyRequest, yes bool) error {
	request.Target, request.Remote, request.Local = from.target, from.path, to.path
	request.Progress = &client.CopyProgress{}
	start := c.CopyFrom
	switch {
	case from.target != "" && to.target != "":
		return fleet.Invalid("both sides are on bots").WithHint("copy to this machine first; write a local name that has a colon as ./NAME")
	case from.target == "" && to.target == "":
		return fleet.Invalid("neither side is on a bot").WithHint("write one as TARGET:PATH, like shop-17:/var/log/app.log")
	case to.target != "":
		request.Target, request.Remote, request.Local, start = to.target, to.path, from.path, c.CopyTo
	}
	if request.Remote == "" {
		return fleet.Invalid("the path on the bot is missing").WithHint("write it out from the root, like %s:/srv/drop/", request.Target)
	}
	if request.Local == "-" {
		return fleet.Invalid("cp does not use standard input or output").WithHint("name a file, or use the action file.read or file.write")
	}
	if !yes {
		request.MaxChanged = 1
	}
	for {
		began := time.Now()
		stop := a.Screen.Progress(func() string { return copyProgress(request.Progress, time.Since(began)) })
		results, err := start(ctx, request)
		stop()
		wide := problemWith(err, http.StatusPreconditionRequired)
		if wide == nil {
			a.noteNesting(results, from.path, to.path)
			return a.concludeCopy(results, err, to.target != "", request.DryRun, time.Since(began))
		}
		what := "the copy to " + request.Remote
		if request.Delete {
			what += ", with --delete,"
		}
		if err := a.confirm(ctx, what, wide.Bots); err != nil {
			return err
		}
		request.MaxChanged = len(wide.Bots)
	}
}

// noteNesting is for those who write FOLDER/ for a folder's contents, as rsync has it.
func (a *App) noteNesting(results []fleet.Copied, source, destination string) {
	isNested := func(r fleet.Copied) bool { return r.Path == filepath.Join(destination, filepath.Base(source)) }
	if strings.HasSuffix(source, "/") && filepath.Base(source) != "." && slices.ContainsFunc(results, isNested) {
		a.Screen.Notef("hint: the folder itself goes inside the destination, as with cp; for its contents, write `%s.`", source)
	}
}

func copyProgress(p *client.CopyProgress, elapsed time.Duration) string {
	done, total, bots := p.Done.Load(), p.Total.Load(), p.Bots.Load()
	parts := []string{fmt.Sprintf("%s of %s", phrase.Size(done), phrase.Size(total)), phrase.Size(int64(float64(done)/elapsed.Seconds())) + "/s"}
	if files := p.Files.Load(); files > p.Ended.Load() {
		parts[0] = phrase.Count(files, "file") + ", " + phrase.Size(done)
	} else if bots == 1 && total > 0 {
		parts[0] += fmt.Sprintf(" (%d%%)", done*100/total)
	}
	if bots > 1 {
		parts = append(parts, fmt.Sprintf("%d of %d bots done", p.Ended.Load(), bots))
	}
	if waiting := p.Waiting.Load(); waiting > 0 {
		parts = append(parts, "waiting to resume on "+phrase.Count(waiting, "bot"))
	}
	return strings.Join(parts, ", ")
}

func (a *App) concludeCopy(results []fleet.Copied, err error, toBots, dryRun bool, took time.Duration) error {
	if err != nil && !errors.Is(err, context.Canceled) || results == nil {
		return err
	}
	succeeded := 0
	for _, r := range results {
		for _, note := range r.Notes {
			a.Screen.Notef("%s: not copied: %s", r.Bot, fleet.PrintableLine(note))
		}
		if more := r.Skipped + r.Unreadable - len(r.Notes); more > 0 {
			a.Screen.Notef("%s: not copied: %d more", r.Bot, more)
		}
		if !a.json() {
			a.showCopyChanges(&r, len(results) > 1, dryRun)
		}
		if r.Status == fleet.OK {
			succeeded++
		} else if written := r.Files - r.Unchanged; written > 0 && r.Unreadable == 0 && !dryRun {
			a.Screen.Notef("%s: the copy is unfinished, and had put at least %s in place", r.Bot, phrase.Count(written, "file"))
		}
	}
	summary := func(r *fleet.Copied) string {
		text := copyCounts(r, dryRun)
		if toBots && len(results) == 1 {
			return text + ", to " + r.Bot + ":" + r.Path
		}
		return text + ", to " + r.Path
	}
	switch r := &results[0]; {
	case len(results) > 1 || a.json():
		err = cmp.Or(listing[fleet.Copied]{
			columns: []screen.Column{{Title: "BOT"}, {Title: "STATUS", Status: true}, {Title: "RESULT", Flexible: true, Wrap: true}},
			row: func(r *fleet.Copied) []string {
				if r.Status != fleet.OK {
					return []string{r.Bot, string(r.Status), r.Error}
				}
				return []string{r.Bot, string(r.Status), summary(r)}
			},
		}.show(a, results), err)
	case r.Status == fleet.OK && dryRun:
		a.Screen.Out.Linef("Would copy %s.", fleet.PrintableLine(summary(r)))
	case r.Status == fleet.OK:
		a.Screen.Out.Linef("Copied %s in %s.", fleet.PrintableLine(summary(r)), fleet.FormatDuration(took))
	case err == nil:
		a.Screen.Notef("edgectl: %s: %s: %s", r.Bot, r.Status, fleet.PrintableLine(r.Error))
	}
	if succeeded == 0 && err == nil && strings.ContainsAny(results[0].Error, "*?") {
		a.Screen.Notef("hint: cp expands no wildcard in a path; name one file, or copy its folder")
	}
	if dryRun {
		a.Screen.Notef("This was a dry run. Nothing was changed.")
	} else if errors.Is(err, context.Canceled) {
		a.Screen.Notef("Stopped. No file is half written, and the same command resumes the copy.")
	}
	return cmp.Or(err, partly(succeeded, len(results)-succeeded))
}

func (a *App) showCopyChanges(r *fleet.Copied, nameBot, dryRun bool) {
	prefix := ""
	if nameBot {
		prefix = r.Bot + ": "
	}
	for _, change := range r.Changes {
		action := "removed" // a copy that is made lists nothing else
		if dryRun {
			action = "would " + change.Action
		}
		a.Screen.Out.Linef("%s%s %s", prefix, action, fleet.PrintableLine(change.Name))
	}
	if r.UnlistedChanges > 0 {
		a.Screen.Out.Linef("%sand %d more", prefix, r.UnlistedChanges)
	}
}

func copyCounts(r *fleet.Copied, dryRun bool) string {
	var details []string
	if r.Unchanged > 0 {
		details = append(details, phrase.Count(r.Unchanged, "file")+" unchanged")
	}
	if r.Resumed > 0 {
		details = append(details, phrase.Size(r.Resumed)+" resumed")
	}
	if !dryRun && r.Unchanged < r.Files && r.Sent+r.Resumed < r.Bytes {
		details = append(details, phrase.Size(r.Sent)+" sent")
	}
	if r.Removed > 0 && dryRun {
		details = append(details, fmt.Sprintf("%d to remove", r.Removed))
	} else if r.Removed > 0 {
		details = append(details, fmt.Sprintf("%d removed", r.Removed))
	}
	text := phrase.Count(r.Files, "file") + ", " + phrase.Size(r.Bytes)
	if len(details) > 0 {
		text += " (" + strings.Join(details, ", ") + ")"
	}
	return text
}
