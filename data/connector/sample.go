package connector

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
)

// Sampler is a Spec that reads a sample by itself, since its source has no format that package format knows.
type Sampler interface {
	// Sample returns the batches that the source would make of the text.
	Sample(text []byte) ([]*pipe.Batch, error)
}

// SampleTagger is a Spec whose source adds fields to each record, such as the topic.
type SampleTagger interface {
	// SampleTags returns those fields, with values that they could have.
	SampleTags() []format.Tag
}

// Sampled is one record of a sample, or else what could not become one.
type Sampled struct {
	// Its Line is 0 if that is not known.
	format.Numbered
	Dead *pipe.Dead
}

// Sample reads text as the source would, and opens nothing. For a source that has no format, the text is its records as JSON.
func (k Kind) Sample(spec json.RawMessage, text []byte) (items []Sampled, err error) {
	s := k.New()
	if err := decode(k.Name, spec, s); err != nil {
		return nil, err
	}
	if sampler, ok := s.(Sampler); ok {
		batches, err := sampler.Sample(text)
		for _, b := range batches {
			items = append(items, itemsOf(b)...)
		}
		return items, err
	}
	var tags []format.Tag
	if tagger, ok := s.(SampleTagger); ok {
		tags = tagger.SampleTags()
	}
	options := k.FormatOptions(spec)
	options.Format = cmp.Or(options.Format, format.JSON)
	for read, err := range format.SplitNumbered(text, options) {
		item := Sampled{Numbered: read}
		if bad, ok := errors.AsType[*format.RecordError](err); ok {
			item.Dead = &pipe.Dead{Reason: bad.Reason, Text: bad.Text}
		} else if err != nil {
			return nil, err
		} else if item.Record, err = withMissingTags(read.Record, tags); err != nil {
			item.Dead = &pipe.Dead{Reason: err.Error(), Text: string(read.Record)}
		}
		items = append(items, item)
	}
	return items, nil
}

// withMissingTags lets a sample say for itself which topic or file a record is from.
func withMissingTags(record []byte, tags []format.Tag) ([]byte, error) {
	tags = slices.Clone(tags)
	for key := range format.Fields(record) {
		tags = slices.DeleteFunc(tags, func(tag format.Tag) bool { return tag.Name == string(format.Unquote(key)) })
	}
	if len(tags) == 0 {
		return record, nil
	}
	return format.Tagged(record, tags...)
}

func itemsOf(b *pipe.Batch) (items []Sampled) {
	for i, record := range b.Records {
		var item Sampled
		item.Record = record
		if len(b.Times) > 0 {
			item.Time = b.Times[i]
		}
		items = append(items, item)
	}
	for _, dead := range b.Dead {
		items = append(items, Sampled{Dead: &dead})
	}
	return items
}
