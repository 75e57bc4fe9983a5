package metrics

import "testing"

func BenchmarkSample(b *testing.B) {
	s := new(source)
	for b.Loop() {
		s.sample(b.Context())
	}
}
