package streams

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"mime"
	"strings"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

// optionsOf returns how to read the body of a request that publishes.
func (s *Service) optionsOf(in *PublishInput, contentType string) (o format.Options, err error) {
	o = format.Options{Format: format.JSON, Encoding: format.Encoding(in.Encoding), Decimal: in.Decimal, Delimiter: in.Delimiter, Skip: in.Skip}
	// Any other type is read as JSON, since curl and small devices seldom say. JSON has no charset.
	media, parameters, _ := mime.ParseMediaType(contentType)
	if media == "text/csv" {
		o.Encoding = cmp.Or(o.Encoding, format.Encoding(parameters["charset"]))
	}
	if media == "text/csv" || cmp.Or(in.Columns, in.Delimiter, in.Decimal, in.Types) != "" || in.Skip != 0 {
		o.Format = format.CSV
	}
	o.Format = cmp.Or(format.Format(in.Format), o.Format)
	if o.Columns, err = list("columns", in.Columns); err != nil {
		return o, err
	}
	pairs, err := list("types", in.Types)
	if err != nil {
		return o, err
	}
	given := map[string]string{}
	for _, pair := range pairs {
		name, kind, _ := strings.Cut(pair, "=")
		given[name] = kind
	}
	if j := s.journal(in.Stream); j != nil {
		o.Types = j.spec().TypesFor(o)
	}
	o = o.WithTypes(given)
	_, err = o.Check()
	return o, err
}

// list reads a parameter that is one row of CSV.
func list(name, text string) ([]string, error) {
	if text == "" {
		return nil, nil
	}
	items, err := csv.NewReader(strings.NewReader(text)).Read()
	if err != nil {
		return nil, fleet.Invalid("%s is not a list", name).WithHint("put commas between its items, and quotes around one that has a comma")
	}
	return items, nil
}

// reading is empty if the request has no parameter that says how to read it. With other ones the same body is other records.
func (in *PublishInput) reading() string {
	if *in == (PublishInput{Stream: in.Stream, Key: in.Key}) {
		return ""
	}
	return fmt.Sprintf("%q %q %q %q %q %q %d", in.Format, in.Encoding, in.Decimal, in.Columns, in.Types, in.Delimiter, in.Skip)
}
