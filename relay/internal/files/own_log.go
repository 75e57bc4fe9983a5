package files

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"io"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/botlog"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// redactedTail joins a caller to the tail of a bot's own log, less other people's arguments.
// The relay does the grep, and seals the positions, which hold digests of the log's bytes.
// With either one, a caller could otherwise have the bot confirm a secret letter by letter.
type redactedTail struct {
	seal cipher.AEAD
	grep atomic.Pointer[regexp.Regexp]
}

// newRedactedTail derives its key from the bot's whole fingerprint, which outlives a restart and which no caller is shown.
func newRedactedTail(bot *registry.Bot) *redactedTail {
	key := sha256.Sum256([]byte("tail position " + bot.State().Key.String()))
	block, _ := aes.NewCipher(key[:])              // the key has a valid size
	seal, _ := cipher.NewGCMWithRandomNonce(block) // the block is AES
	return &redactedTail{seal: seal}
}

// ToBot implements hub.Joint.
func (t *redactedTail) ToBot(bot io.Writer, caller io.Reader) error {
	frames := wire.NewReader(caller, wire.Expect(wire.Of[wire.Tail], wire.Of[wire.Read]), wire.MaxFrame)
	for {
		frame, err := frames.Next()
		if err != nil {
			return err
		}
		if asked, ok := frame.(*wire.Tail); ok {
			t.takeOver(asked)
		}
		if err := wire.Write(bot, frame); err != nil {
			return err
		}
	}
}

func (t *redactedTail) takeOver(asked *wire.Tail) {
	// An expression that does not compile is left for the bot to refuse.
	if grep, err := fleet.CompileGrep(asked.Grep); err == nil {
		t.grep.Store(grep)
		asked.Grep = ""
	}
	asked.Position, _ = t.seal.Open(nil, nil, asked.Position, nil) // with one that is not ours, the tail starts afresh
}

// FromBot implements hub.Joint.
func (t *redactedTail) FromBot(caller io.Writer, bot io.Reader) error {
	frames := wire.NewReader(bot, wire.Expect(wire.Of[wire.Lines], wire.Of[wire.Problem]), wire.MaxFrame)
	var unpacked, packed []byte
	for {
		frame, err := frames.Next()
		if err != nil {
			return err
		}
		if lines, ok := frame.(*wire.Lines); ok {
			text, err := lines.Text.Unpack(&unpacked)
			if err != nil {
				return err
			}
			lines.Text = wire.BlockOf(t.visible(text), &packed)
			lines.Position = t.seal.Seal(nil, nil, lines.Position, nil)
		}
		if err := wire.Write(caller, frame); err != nil {
			return err
		}
	}
}

func (t *redactedTail) visible(text []byte) (kept []byte) {
	grep := t.grep.Load()
	for line := range strings.Lines(botlog.Redact(string(text))) {
		if grep == nil || grep.MatchString(strings.TrimSuffix(line, "\n")) {
			kept = append(kept, line...)
		}
	}
	return kept
}
