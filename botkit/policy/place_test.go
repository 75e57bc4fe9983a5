//go:build unix

package policy

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

// tree is a machine whose bot lives inside the folder that its policy opens.
// Every file that must not be read holds "secret".
func tree(t *testing.T) (top string, p *Policy) {
	t.Helper()
	top = t.TempDir()
	for name, text := range map[string]string{
		"open/a": "a", "open/sub/b": "b", "one/file": "file",
		"open/bot/key": "secret", "open/bot/state/db": "secret", "closed/c": "secret", "one/other": "secret", "open-not/d": "secret",
		"open/policy.yaml": fmt.Sprintf("# secret\nallow:\n  read: &all [%s/open, %[1]s/one/file, %[1]s/one/later, %[1]s/open/bot/state]\n  write: *all", top),
	} {
		put(t, filepath.Join(top, name), text)
	}
	for link, to := range map[string]string{
		"open/bot/bot.yaml": "../policy.yaml", "open/out": "../closed", "open/abs": top + "/closed/c", "open/broken": "../closed/new",
		"open/to-bot": "bot", "open/to-key": "bot/key", "open/loop": "loop", "open/in": top + "/open/sub", "open/up": "..", "alias": "open",
	} {
		must(t, os.Symlink(to, filepath.Join(top, link)))
	}
	must(t, os.Link(top+"/open/bot/key", top+"/open/hard"))
	must(t, syscall.Mkfifo(top+"/open/fifo", 0o600))
	p, err := Load(top + "/open/bot")
	must(t, err)
	return top, p
}

func content(place *Place, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer place.Close()
	f, err := place.Open()
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(f)
	return string(data), err
}

func replace(p *Policy, path string, content io.Reader, mode *fs.FileMode) error {
	place, err := p.Writable(path)
	if err != nil {
		return err
	}
	defer place.Close()
	return place.Replace(content, mode)
}

func TestAnAllowedFileIsReadHoweverItIsSpelled(t *testing.T) {
	top, p := tree(t)
	for path, want := range map[string]string{
		"open/a": "a", "open//sub/./b": "b", "closed/../open/a": "a", "alias/a": "a", "open/in/b": "b", "one/file": "file",
	} {
		if got, err := content(p.Readable(top + "/" + path)); got != want {
			t.Errorf("%s: got %q, %v", path, got, err)
		}
	}
	for _, path := range []string{"open/none", "open/none/deeper", "one/later"} {
		if _, err := content(p.Readable(top + "/" + path)); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestAPathOutsideThePolicyIsRefusedHoweverItIsSpelled(t *testing.T) {
	top, p := tree(t)
	for want, paths := range map[string][]string{
		"its owner can add": {
			"closed/c", "closed/none", "open/../closed/c", "open/out/c", "open/out/none", "open/abs", "open/broken", "open/broken/x", "open/loop",
			"open/up/closed/c", "open-not/d", "one", "one/other", "one/file/../other",
		},
		"private to the bot": {
			"open/bot", "open/bot/key", "open/bot/new", "open/bot/state", "open/bot/state/db", "open/sub/../bot/key", "open/to-bot/key",
			"open/to-key", "alias/bot/key", "open/hard", "open/policy.yaml", "open/bot/bot.yaml",
		},
	} {
		for _, path := range paths {
			prefixes := []string{top}
			if runtime.GOOS == "linux" {
				prefixes = append(prefixes, "/proc/self/root"+top)
			}
			for _, prefix := range prefixes {
				for _, open := range []func(string) (*Place, error){p.Readable, p.Writable} {
					if _, err := open(prefix + "/" + path); !IsRefusal(err) || !strings.Contains(err.Error(), want) {
						t.Errorf("%s/%s: got %v, want %q", prefix, path, err, want)
					}
				}
			}
		}
	}
	for _, path := range []string{"", "open/a", top + "/open/a\x00", top + "/open/" + strings.Repeat("a/", maxPath)} {
		_, err := p.Readable(path)
		wantError(t, err, "not an absolute path")
	}
}

func TestAllowingEverythingStillKeepsTheBotsMemory(t *testing.T) {
	if runtime.GOOS != "linux" {
		return
	}
	p := valid(t, "allow: {read: [/]}", "")
	_, err := content(p.Readable("/proc/version"))
	must(t, err)
	_, err = p.Readable("/proc/self/environ")
	wantError(t, err, "private to the bot")
	proc, err := p.Readable("/proc")
	must(t, err)
	defer proc.Close()
	for _, name := range []string{"self", fmt.Sprint(os.Getpid())} {
		_, err = proc.Child(name)
		wantError(t, err, "private to the bot")
	}
	_, err = content(p.Readable("/dev/null"))
	wantError(t, err, "not a regular file")
}

func TestNoPathOrDescentReachesASecret(t *testing.T) {
	top, p := tree(t)
	names := rapid.SampledFrom(strings.Fields("open bot key state db closed c out abs to-bot to-key in up alias .. . sub a b hard policy.yaml fifo bot/key"))
	property.Check(t, func(t *rapid.T) {
		place, err := p.Readable(top + "/open/" + strings.Join(rapid.SliceOfN(names, 0, 2).Draw(t, "path"), "/"))
		for _, name := range rapid.SliceOfN(names, 0, 2).Draw(t, "descent") {
			if parent := place; err == nil {
				place, err = parent.Child(name)
				must(t, parent.Close())
			}
		}
		if got, _ := content(place, err); strings.Contains(got, "secret") {
			t.Fatal("it was read")
		}
	})
}

func TestAWalkSeesOnlyWhatIsAllowed(t *testing.T) {
	top, p := tree(t)
	var read []string
	var walk func(*Place)
	walk = func(place *Place) {
		_ = place.ReadDir(func(info fs.FileInfo) bool {
			if slices.Contains([]string{"bot", "hard", "policy.yaml"}, info.Name()) {
				t.Errorf("%s is listed", info.Name())
			}
			if child, err := place.Child(info.Name()); err == nil {
				walk(child)
			}
			return true
		})
		if text, err := content(place, nil); err == nil {
			read = append(read, strings.TrimPrefix(place.Path, top)+"="+text)
		}
	}
	root, err := p.Readable(top + "/open")
	must(t, err)
	walk(root)
	slices.Sort(read)
	if !slices.Equal(read, []string{"/open/a=a", "/open/in/b=b", "/open/sub/b=b"}) {
		t.Errorf("read %q", read)
	}
}

func TestALinkOrPipeSwappedInMeanwhileLeadsNowhere(t *testing.T) {
	top, p := tree(t)
	put(t, top+"/open/folder/key", "a")
	stop := make(chan struct{})
	var swapper sync.WaitGroup
	defer swapper.Wait()
	defer close(stop)
	swapper.Go(func() {
		for {
			for _, name := range []string{"folder", "to-bot", "a", "to-key", "fifo"} {
				_ = os.Rename(top+"/open/"+name, top+"/open/x")
				runtime.Gosched()
				_ = os.Rename(top+"/open/x", top+"/open/"+name)
			}
			select {
			case <-stop:
				return
			default:
			}
		}
	})
	for range 1000 {
		for _, path := range []string{"/open/x", "/open/x/key"} {
			if got, _ := content(p.Readable(top + path)); got == "secret" {
				t.Fatalf("%s gave the bot's key", path)
			}
		}
	}
}

func TestAPipeIsNeitherWaitedForNorReplaced(t *testing.T) {
	top, p := tree(t)
	_, err := content(p.Readable(top + "/open/fifo"))
	wantError(t, err, "not a regular file")
	_, err = p.Readable(top + "/open/fifo/x")
	wantError(t, err, "not a folder")
	wantError(t, replace(p, top+"/open/fifo", strings.NewReader("x"), nil), "not a regular file")
}

func TestAFileIsReplacedWholeOrNotAtAll(t *testing.T) {
	top, p := tree(t)
	path := top + "/one/file"
	check := func(text string, mode fs.FileMode) {
		t.Helper()
		got, _ := os.ReadFile(path)
		info, _ := os.Stat(path)
		if entries, _ := os.ReadDir(top + "/one"); string(got) != text || info.Mode() != mode || len(entries) != 2 {
			t.Errorf("got %q, %v among %v", got, info.Mode(), entries)
		}
	}
	must(t, os.Chmod(path, 0o751))
	owner := os.Getuid()
	if os.Chown(path, 1234, 1234) == nil {
		owner = 1234
	}
	wantError(t, replace(p, path, io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errors.New("cut"))), nil), "cut")
	check("file", 0o751)
	must(t, replace(p, path, strings.NewReader("new"), nil))
	check("new", 0o751)
	must(t, replace(p, path, strings.NewReader(""), new(0o666|fs.ModeSetuid)))
	check("", 0o666)
	if info, _ := os.Stat(path); int(info.Sys().(*syscall.Stat_t).Uid) != owner {
		t.Error("the file has a new owner")
	}
}

func TestReadingAndWritingAreGrantedApart(t *testing.T) {
	top, p := tree(t)
	_, err := content(p.Writable(top + "/open/a"))
	wantError(t, err, "`read: [")
	place, err := p.Readable(top + "/open/new")
	must(t, err)
	defer place.Close()
	wantError(t, place.Replace(strings.NewReader("x"), nil), "`write: [")
	wantError(t, place.Mkdir(0o755), "`write: [")
}
