package kafka

import "github.com/edgectl/edgectl/data/format"

// SampleTags implements connector.SampleTagger.
func (s *spec) SampleTags() []format.Tag {
	return []format.Tag{{Name: "_topic", Value: []byte(s.Topics[0])}}
}
