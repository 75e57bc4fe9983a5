package file

import (
	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/internal/data/follow"
)

// Rewound implements connector.Rewinder. Unlike a new collector, one that is rewound reads the rotations too.
func (*spec) Rewound(last []byte) []byte {
	at, _ := connector.Resume[position](last) // one that cannot be read only has no folders to remember
	return connector.Position(&position{Files: follow.Rewound(at.Files)})
}
