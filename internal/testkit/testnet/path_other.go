//go:build !linux

package testnet

import (
	"errors"
	"os"
)

var errNotLinux = errors.New("only Linux has network namespaces")

func newNamespace() (*os.File, error) { return nil, errNotLinux }

func inNamespace(*os.File, func() error) error { return errNotLinux }

func openTUN(string) (*os.File, error) { return nil, errNotLinux }
