package cli

import (
	"context"
	"strings"
	"unicode/utf8"

	"github.com/edgectl/edgectl/fleet"
)

const (
	writeAction = "file.write"
	// maxWritten is the largest input of file.write. In base64 it leaves room for a path within fleet.MaxArgs.
	maxWritten = 750 << 10
)

// inputPath returns the file that is to be sent, "-" for standard input, or "" for none.
func (o *sendOptions) inputPath() string {
	if o.stdin {
		return "-"
	}
	return o.file
}

// arguments makes a run's arguments of k=v words, of what followed "--", and of the input.
func (a *App) arguments(ctx context.Context, o *sendOptions, action string, pairs, argv []string) (fleet.Args, error) {
	if o.stdin && o.file != "" {
		return nil, fleet.Invalid("--stdin and --file were both given").WithHint("leave one out")
	}
	values := argumentValues{}
	for _, pair := range pairs {
		name, text, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return nil, fleet.Invalid("%q is not an argument", fleet.Clip(pair, 24)).
				WithHint("write it as name=value, or put a command line after --")
		}
		if err := values.add(name, text, text); err != nil {
			return nil, err
		}
	}
	if len(argv) > 0 {
		if err := values.add(fleet.ArgvParam, argv, strings.Join(argv, " ")); err != nil {
			return nil, err
		}
	}
	if path := o.inputPath(); path != "" {
		input, err := a.readSendInput(ctx, path)
		if err != nil {
			return nil, err
		}
		add := values.addStdin
		if action == writeAction {
			add = values.addContent
		}
		if err := add(input); err != nil {
			return nil, err
		}
	}
	return fleet.NewArgs(values)
}

// readSendInput reads one byte more than a run can carry, at most.
func (a *App) readSendInput(ctx context.Context, path string) ([]byte, error) {
	if path == "-" {
		return a.Screen.ReadAll(ctx, fleet.MaxArgs+1)
	}
	data, err := readStart(path, fleet.MaxArgs+1)
	if err != nil {
		return nil, fleet.Invalid("--file: %v", err)
	}
	return data, nil
}

// argumentValues are a run's arguments by name, before they are encoded.
type argumentValues map[string]any

// add takes a value, and all the text in it.
func (v argumentValues) add(name string, value any, text string) error {
	if _, twice := v[name]; twice {
		return fleet.Invalid("the argument %s is given twice", fleet.Clip(name, 80))
	}
	if !utf8.ValidString(text) {
		return fleet.Invalid("the argument %s is not UTF-8 text, and would not arrive as it is", fleet.Clip(name, 80)).
			WithHint("encode it, with base64 for one")
	}
	v[name] = value
	return nil
}

func (v argumentValues) addStdin(input []byte) error {
	if len(input) > fleet.MaxArgs {
		return fleet.Invalid("the input is larger than the limit of %d bytes for a run's arguments", fleet.MaxArgs).
			WithHint("put it on the bot first, with `edgectl cp`")
	}
	return v.add("stdin", string(input), string(input))
}

// addContent always uses base64, which carries every byte, and makes the limit the same for any file.
func (v argumentValues) addContent(input []byte) error {
	if v["content"] != nil || v["base64"] != nil {
		return fleet.Invalid("with --stdin or --file, the input is the content, byte for byte").WithHint("leave out content= and base64=")
	}
	if len(input) > maxWritten {
		return fleet.Invalid("the input is larger than the limit of %d KiB for file.write", maxWritten>>10).
			WithHint("`edgectl cp FILE TARGET:PATH` copies a file of any size")
	}
	v["content"] = input // JSON writes bytes in base64
	v["base64"] = true
	return nil
}
