package service

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
)

const startupFormat = 1

// Startup is what `bot install` leaves for the shell. It may hold secrets, which a service's definition must not.
type Startup struct {
	Format int `json:"format"`
	// Environment is the installer's proxy variables, which a service does not inherit.
	Environment map[string]string `json:"environment,omitempty"`
	FirstBoot   *FirstBoot        `json:"first_boot,omitempty"`
}

// FirstBoot is an enrolment that each copy of a disk makes for itself.
type FirstBoot struct {
	Token      string `json:"token"`
	NamePrefix string `json:"name_prefix,omitempty"`
	identity.Route
}

// StartupFile returns where the bot in dir has its Startup.
func StartupFile(dir string) string { return filepath.Join(dir, Records, "startup.json") }

// LoadStartup returns an empty Startup if there is none. lost says why, if there was one.
func LoadStartup(dir string) (s *Startup, lost error) {
	s, damage := disk.ReadTwice[Startup](StartupFile(dir), startupFormat)
	if s == nil {
		return &Startup{Format: startupFormat}, damage
	}
	return s, nil
}

// Save stores s for the bot in dir.
func (s *Startup) Save(dir string) error { return disk.WriteTwice(StartupFile(dir), s) }

// SetEnvironment gives this process the variables that it lacks.
func (s *Startup) SetEnvironment() (err error) {
	for name, text := range s.Environment {
		if os.Getenv(name) == "" {
			err = errors.Join(err, os.Setenv(name, text))
		}
	}
	return err
}
