package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/internal/identity"
)

// childFlag makes this program one of the processes that a benchmark starts.
const childFlag = "--child"

func child(ctx context.Context, role string, args []string) error {
	switch role {
	case "nats-server":
		return natsServer(ctx, args[0], args[1], args[2:]...)
	case "nats-responder":
		return natsResponder(ctx, args[0], args[1], args[2])
	case "jetstream-worker":
		return jetStreamWorker(ctx, args[0], args[1])
	case "sse-server":
		return sseServer(args[0], args[1])
	case "sse-responder":
		return sseResponder(ctx, args[0], args[1], args[2])
	case "bot-crowd":
		return botCrowd(ctx, args[0], args[1], args[2], args[3])
	case "nats-crowd":
		return natsCrowd(ctx, args[0], args[1], args[2], args[3])
	case "nats-hub":
		return natsHub(ctx, args[0], args[1])
	case "isolated":
		return runIsolated(ctx, args[0], args[1], args[2], args[3] == "true")
	case "echo-bot":
		echoBot(args)
	}
	return fmt.Errorf("there is no role %q", role)
}

func (b *bench) childArgv(role string, args ...string) []string {
	self, _ := os.Executable() // starting "" says what is wrong
	return append([]string{self, childFlag, role}, args...)
}

// echoBot has a journalled action that does no work, as its peer's worker does none.
func echoBot(args []string) {
	type message struct {
		Data string `json:"data"`
	}
	echo := botkit.NewAction(botkit.Spec{Name: "echo"}, func(_ context.Context, _ *botkit.Call, in message) (message, error) { return in, nil })
	os.Args = append(os.Args[:1], args...)
	(&botkit.Bot{Actions: []botkit.Action{echo}}).Main()
}

// peerFolder returns a new folder with a certificate for loopback, as cert.pem and key.pem, and its authority as ca.pem.
func (b *bench) peerFolder() (string, error) {
	dir, err := b.folder("peer")
	if err != nil {
		return "", err
	}
	authority, err := identity.NewAuthority()
	if err != nil {
		return "", err
	}
	cert, err := authority.Issue([]string{"127.0.0.1", "localhost"})
	if err != nil {
		return "", err
	}
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	return dir, errors.Join(err,
		os.WriteFile(filepath.Join(dir, "ca.pem"), authority.PEM(), 0o600),
		os.WriteFile(filepath.Join(dir, "cert.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}), 0o600),
		os.WriteFile(filepath.Join(dir, "key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
}

// peerTLS returns the settings of both ends of a peer.
func peerTLS(dir string) (*tls.Config, error) {
	cert, err := tls.LoadX509KeyPair(filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"))
	if err != nil {
		return nil, err
	}
	ca, err := os.ReadFile(filepath.Join(dir, "ca.pem"))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{cert}, RootCAs: roots}, err
}

// peer is a server process that edgectl is measured against.
type peer struct {
	bench        *bench
	dir, address string
}

func (b *bench) startPeer(role string) (p *peer, err error) {
	p = &peer{bench: b}
	if p.dir, err = b.peerFolder(); err != nil {
		return nil, err
	}
	if p.address, err = freeAddress(); err != nil {
		return nil, err
	}
	server, err := b.spawn(nil, b.childArgv(role, p.dir, p.address)...)
	if err != nil {
		return nil, err
	}
	return p, b.awaitPort(server, p.address)
}

// addResponders starts count processes, numbered from 0, and waits until each answers.
func (p *peer) addResponders(role string, count int, do call) error {
	var responders []*process
	for i := range count {
		responder, err := p.bench.spawn(nil, p.bench.childArgv(role, p.dir, p.address, strconv.Itoa(i))...)
		if err != nil {
			return err
		}
		responders = append(responders, responder)
	}
	for i, responder := range responders {
		if err := p.bench.await(responder, func() error { return do(i) }); err != nil {
			return err
		}
	}
	return nil
}
