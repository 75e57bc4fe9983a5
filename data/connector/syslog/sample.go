package syslog

import "github.com/edgectl/edgectl/data/format"

// SampleTags implements connector.SampleTagger.
func (*spec) SampleTags() []format.Tag {
	return []format.Tag{{Name: "_sender", Value: []byte("127.0.0.1")}}
}
