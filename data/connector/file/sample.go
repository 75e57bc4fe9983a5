package file

import "github.com/edgectl/edgectl/data/format"

// SampleTags implements connector.SampleTagger.
func (s *spec) SampleTags() []format.Tag {
	if !s.WithPath {
		return nil
	}
	return []format.Tag{{Name: "_file", Value: []byte(s.Path[0])}}
}
