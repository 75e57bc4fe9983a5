package client

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/deployment/local"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// FleetFile is a fleet file, with the local files that its deployments name. It must be closed.
type FleetFile struct {
	// OnProgress, if set, is told how much of a deployment's files has been uploaded.
	OnProgress func(deployment string, sent, total int64)

	name, text  string
	reader      *local.Reader
	deployments map[string]*localFiles
}

// localFiles are those of one deployment.
type localFiles struct {
	sources fleet.Sources
	// outlines are the manifests and templates, which are all that a dry run needs.
	outlines, contents []UploadFile
}

// ReadFleetFile reads a fleet file and its deployments' files, which are named relative to it.
// If any deployments are named, only their files are read.
func ReadFleetFile(ctx context.Context, name string, only ...string) (*FleetFile, error) {
	text, err := yamlfile.ReadFile(name)
	if err != nil {
		return nil, err
	}
	dir := filepath.Dir(name)
	if slices.Contains([]string{"/dev", "/dev/fd", "/proc/self/fd"}, dir) {
		dir = "." // it is /dev/stdin or a shell's <(...), and has no folder of its own
	}
	return NewFleetFile(ctx, name, text, dir, only...)
}

// NewFleetFile is ReadFleetFile for a text that is called name in errors, and whose files are relative to dir.
func NewFleetFile(ctx context.Context, name string, text []byte, dir string, only ...string) (*FleetFile, error) {
	reader := yamlfile.Reader{File: name}
	document := reader.Document(text)
	if reader.Err() != nil {
		return nil, reader.Err()
	}
	var outline struct {
		Deployments map[string]struct{ Files map[string]localPath }
	}
	if document != nil {
		_ = document.Decode(&outline) // the relay reads the whole file, and says best what is wrong with it
	}
	f := &FleetFile{name: name, text: string(text), reader: local.NewReader(), deployments: map[string]*localFiles{}}
	for _, deploymentName := range slices.Sorted(maps.Keys(outline.Deployments)) {
		if len(only) > 0 && !slices.Contains(only, deploymentName) || fleet.CheckDeploymentName(deploymentName) != nil {
			continue
		}
		files, err := f.readPaths(ctx, dir, outline.Deployments[deploymentName].Files)
		if err != nil {
			return nil, errors.Join(err, f.Close())
		}
		f.deployments[deploymentName] = files
	}
	return f, nil
}

// Close removes what was unpacked from archives.
func (f *FleetFile) Close() error { return f.reader.Close() }

// localPath is what the client needs to know of one key under `files`.
type localPath struct{ From, Template, Unpack yaml.Node }

func scalarOf(n *yaml.Node) string {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n.Kind != yaml.ScalarNode || yamlfile.IsNull(n) {
		return ""
	}
	return n.Value
}

func (f *FleetFile) readPaths(ctx context.Context, dir string, paths map[string]localPath) (*localFiles, error) {
	files := &localFiles{sources: fleet.Sources{}}
	for _, onBot := range slices.Sorted(maps.Keys(paths)) {
		p := paths[onBot]
		node, read := &p.From, f.readFrom
		switch {
		case scalarOf(&p.Template) != "":
			node, read = &p.Template, f.readTemplate
		case new(yamlfile.Reader).Flag(&p.Unpack, "unpack", scalarOf(&p.Unpack)):
			read = f.readArchive
		}
		written := scalarOf(node)
		if written == "" {
			continue
		}
		name := filepath.FromSlash(written)
		if !filepath.IsAbs(name) {
			name = filepath.Join(dir, name)
		}
		source, err := read(ctx, name, files)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			return nil, f.fault(node.Line, dir, written, err)
		}
		files.sources[onBot] = source
	}
	return files, nil
}

// fault is err as that of the line which names a local file.
func (f *FleetFile) fault(line int, dir, written string, err error) error {
	fault := &yamlfile.Error{File: f.name, Line: line, Hint: "change it"}
	if unread, ok := errors.AsType[*fs.PathError](err); ok {
		fault.Cause = unread.Path + " cannot be read: " + unread.Err.Error()
		fault.Hint = hintToFind(dir, written)
		return fault
	}
	problem := fleet.AsProblem(err)
	fault.Cause = written + ": " + problem.Detail
	if problem.Hint != "" {
		fault.Hint = problem.Hint
	}
	return fault
}

func hintToFind(dir, written string) string {
	if strings.HasPrefix(written, "~") || strings.ContainsAny(written, "*$") {
		return "a name is taken as it is written, with no *, ~ or variable filled in; name one file or a whole folder"
	}
	if whole, err := filepath.Abs(dir); err == nil {
		dir = whole
	}
	return "files are named relative to " + dir + "; check that it is there, and that this user may read it"
}

func (f *FleetFile) readTemplate(_ context.Context, name string, files *localFiles) (fleet.Source, error) {
	info, err := os.Stat(name)
	if err != nil {
		return fleet.Source{}, err
	}
	if !info.Mode().IsRegular() {
		return fleet.Source{}, fleet.Invalid("a template must be one file").WithHint("give each template a line of its own, and the folder a `from`")
	}
	text, err := yamlfile.ReadFile(name)
	if fault, ok := errors.AsType[*yamlfile.Error](err); ok {
		return fleet.Source{}, fleet.Invalid("%s", fault.Cause).WithHint("%s", fault.Hint)
	}
	blob := f.reader.Bytes(name, text)
	files.outlines = append(files.outlines, f.uploadOf(blob))
	return fleet.Source{Kind: fleet.SourceTemplate, SHA256: blob.SHA256, Size: blob.Size}, err
}

func (f *FleetFile) readArchive(ctx context.Context, name string, files *localFiles) (fleet.Source, error) {
	manifest, err := f.reader.Archive(ctx, name)
	if err != nil {
		return fleet.Source{}, err
	}
	return f.addFolder(name, manifest, files), nil
}

func (f *FleetFile) readFrom(ctx context.Context, name string, files *localFiles) (fleet.Source, error) {
	info, err := os.Stat(name)
	if err != nil {
		return fleet.Source{}, err
	}
	if info.IsDir() {
		manifest, err := f.reader.Folder(ctx, name)
		if err != nil {
			return fleet.Source{}, err
		}
		return f.addFolder(name, manifest, files), nil
	}
	file, err := f.reader.File(ctx, name, info)
	if err != nil {
		return fleet.Source{}, err
	}
	files.contents = append(files.contents, f.uploadOf(file.Blob))
	return fleet.Source{Kind: fleet.SourceFile, SHA256: file.SHA256, Size: file.Size, Mode: uint32(file.Mode)}, nil
}

func (f *FleetFile) addFolder(name string, manifest *deployment.Manifest, files *localFiles) fleet.Source {
	for _, file := range manifest.Files {
		if file.IsRegular() {
			files.contents = append(files.contents, f.uploadOf(file.Blob))
		}
	}
	blob := f.reader.Bytes("the manifest of "+name, manifest.Encode())
	files.outlines = append(files.outlines, f.uploadOf(blob))
	return fleet.Source{Kind: fleet.SourceFolder, SHA256: blob.SHA256, Size: blob.Size}
}

func (f *FleetFile) uploadOf(blob deployment.Blob) UploadFile {
	content := f.reader.Content(blob)
	return UploadFile{Content: fleet.Content{SHA256: blob.SHA256, Size: blob.Size}, Name: content.Name, Open: content.Open}
}

// uploadDeployment gives the relay what it lacks of one deployment's files.
func (c *Client) uploadDeployment(ctx context.Context, f *FleetFile, name string, dryRun bool) error {
	files := f.deployments[name]
	upload := Upload{Scope: fleet.DeployAction(name), Files: files.outlines}
	if !dryRun {
		upload.Files = slices.Concat(files.outlines, files.contents)
	}
	if len(upload.Files) == 0 {
		return nil
	}
	if f.OnProgress != nil {
		upload.OnProgress = func(sent, total int64) { f.OnProgress(name, sent, total) }
	}
	_, err := c.Upload(ctx, upload)
	return err
}

// ApplyFleetFile uploads what the relay lacks of a fleet file's local files, and applies it. The request
// gives only the options, such as DryRun and the pace. It does not wait for the rollouts that the answer lists.
func (c *Client) ApplyFleetFile(ctx context.Context, f *FleetFile, request fleet.ApplyRequest) (*fleet.Applied, error) {
	request.Name, request.Text, request.Sources = f.name, f.text, map[string]fleet.Sources{}
	for _, name := range slices.Sorted(maps.Keys(f.deployments)) {
		if err := c.uploadDeployment(ctx, f, name, request.DryRun); err != nil {
			return nil, err
		}
		request.Sources[name] = f.deployments[name].sources
	}
	return c.Apply(ctx, request)
}

// ApplyFile is ReadFleetFile and then ApplyFleetFile.
func (c *Client) ApplyFile(ctx context.Context, name string, request fleet.ApplyRequest) (*fleet.Applied, error) {
	f, err := ReadFleetFile(ctx, name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return c.ApplyFleetFile(ctx, f, request)
}

// PushDeployment gives one deployment the contents that its files now have, and changes nothing else.
// The request gives only the options DryRun and Base.
func (c *Client) PushDeployment(ctx context.Context, name string, f *FleetFile, request fleet.PushRequest) (*fleet.Applied, error) {
	request.Name, request.Text, request.Sources = f.name, f.text, fleet.Sources{}
	if files := f.deployments[name]; files != nil {
		if err := c.uploadDeployment(ctx, f, name, request.DryRun); err != nil {
			return nil, err
		}
		request.Sources = files.sources
	}
	return post[*fleet.Applied](ctx, c, deploymentPath(name)+"/push", request)
}
