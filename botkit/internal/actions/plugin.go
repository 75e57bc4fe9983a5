package actions

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/edgectl/edgectl/botkit/internal/digests"
	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/process"
)

// The folders of plugins, in the bot's folder.
const (
	// PluginDir is the owner's, and wins.
	PluginDir = "plugins"
	// PushedDir holds the signed plugins that came over the link.
	PushedDir = "pushed"
)

const maxPlugins = 500

// plugin is a file in a plugin folder that is meant to be run.
type plugin struct {
	name, path string
	// fault is why it cannot be, if it cannot.
	fault string
}

func (p *plugin) unusable(why string) error {
	return errors.New(fleet.PrintableLine(fmt.Sprintf("the plugin %s is unusable: %s", p.path, why)))
}

// findPlugins returns the plugins by name, and says which files could be given no place among them.
func (s *Set) findPlugins() (plugins map[string]*plugin, warnings []string) {
	plugins = map[string]*plugin{}
	for _, folder := range []string{PluginDir, PushedDir} {
		folder = filepath.Join(s.config.Dir, folder)
		entries, err := os.ReadDir(folder)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			warnings = append(warnings, "plugins are unusable: "+err.Error())
		}
		for _, entry := range entries {
			p := inspect(folder, entry.Name())
			if p == nil {
				continue
			}
			switch other, badName := plugins[p.name], fleet.CheckActionName(p.name); {
			case badName != nil:
				warnings = append(warnings, p.unusable(badName.Error()).Error())
			case other != nil && filepath.Dir(other.path) == folder:
				other.fault = entry.Name() + " beside it would have the same name; remove one"
			case other != nil:
			case len(plugins) == maxPlugins:
				return plugins, append(warnings, p.unusable(fmt.Sprintf("it and those after it are past the limit of %d plugins", maxPlugins)).Error())
			default:
				plugins[p.name] = p
			}
		}
	}
	return plugins, warnings
}

// inspect returns nil for what is not meant as a plugin: side files, data, folders and editors' backups.
func inspect(folder, file string) *plugin {
	ext := strings.ToLower(filepath.Ext(file))
	ignored := []string{".yaml", ".yml", ".md", ".txt", ".json", ".bak", ".orig", ".tmp", ".minisig"}
	if file[0] == '.' || file[0] == '#' || strings.HasSuffix(file, "~") || slices.Contains(ignored, ext) {
		return nil
	}
	p := &plugin{name: file, path: filepath.Join(folder, file)}
	forWindows := slices.Contains([]string{".exe", ".bat", ".cmd"}, ext)
	program := ext == "" || forWindows || slices.Contains([]string{".sh", ".py", ".rb", ".pl", ".js", ".ps1"}, ext)
	if program {
		p.name = file[:len(file)-len(ext)]
	}
	info, err := os.Stat(p.path)
	if err != nil {
		p.fault = "it cannot be read: " + errors.Unwrap(err).Error()
		return p
	}
	runnable, cure := info.Mode()&0o111 != 0, "run chmod +x on it"
	if runtime.GOOS == "windows" {
		runnable, cure = forWindows, "Windows runs only .exe, .bat and .cmd files"
	}
	switch {
	case !info.Mode().IsRegular() || !runnable && !program:
		return nil
	case !runnable:
		p.fault = "it is not executable; " + cure
	case runtime.GOOS != "windows" && info.Mode()&0o002 != 0:
		p.fault = "any user may change it; run chmod o-w on it"
	}
	return p
}

func (s *Set) plugin(p *plugin) *executor.Action {
	folder := filepath.Dir(p.path)
	a, err := policy.DescribePlugin(p.name, filepath.Join(folder, p.name+".yaml"))
	if err != nil {
		p.fault = err.Error()
	}
	if p.fault != "" {
		return refused(fleet.Action{Name: p.name, Params: []fleet.Param{}, Open: true}, p.unusable(p.fault))
	}
	return &executor.Action{Action: a, Run: func(ctx context.Context, call *executor.Call) (json.RawMessage, error) {
		if err := checkPushed(p); err != nil {
			return nil, refuse(p.unusable(err.Error()))
		}
		var printed capped
		err := s.run(ctx, call, p.name, process.Command{
			Argv: []string{p.path}, Dir: folder, Stdin: append(call.Args.JSON(), '\n'), Stdout: &printed,
		})
		output, garbled := pluginResult(printed, call)
		return output, cmp.Or(err, garbled)
	}}
}

// checkPushed returns an error if the disk has harmed a plugin that came over the link. Nothing says what an owner's should hold.
func checkPushed(p *plugin) error {
	folder, file := filepath.Split(p.path)
	if filepath.Base(folder) != PushedDir {
		return nil
	}
	return cmp.Or(digests.Check(folder, file), digests.Check(folder, p.name+".yaml"))
}

// pluginResult returns what a plugin printed if it is JSON. Anything else is the run's stdout.
func pluginResult(printed []byte, call *executor.Call) (json.RawMessage, error) {
	var output bytes.Buffer
	trimmed := bytes.TrimSpace(bytes.TrimPrefix(printed, []byte("\ufeff")))
	if len(trimmed) == 0 {
		return nil, nil
	}
	text := utf8.Valid(trimmed) && bytes.IndexByte(trimmed, 0) < 0
	notJSON := json.Compact(&output, trimmed)
	if text && notJSON == nil {
		return output.Bytes(), nil
	}
	_, err := call.Stdout.Write(printed)
	switch {
	case !text:
		err = errors.New("the plugin printed neither JSON nor UTF-8 text")
	case trimmed[0] == '{':
		err = fmt.Errorf("the plugin printed broken JSON: %w", notJSON)
	}
	return nil, err
}

// capped holds a plugin's standard output, up to the size of a run's.
type capped []byte

func (c *capped) Write(p []byte) (int, error) {
	if len(*c)+len(p) > fleet.MaxOutput {
		*c = nil
		return 0, fleet.Invalid("the plugin printed more than the limit of %d bytes", fleet.MaxOutput).WithHint("it can write any amount to stderr")
	}
	*c = append(*c, p...)
	return len(p), nil
}
