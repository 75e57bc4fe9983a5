package policy

import (
	"strings"
	"testing"
)

func TestRatesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]int64{
		"200KB/s": 200_000, "200 kB/s": 200_000, "1.5MB/s": 1_500_000, "2MiB/s": 2 << 20, "2Mbit/s": 250_000, "2Mbps": 250_000,
		"2 mbps": 250_000, "64kbit/s": MinRate, "200\u00a0KB / sec": 200_000, "50000 bytes/second": 50_000, "200KB/S": 200_000, "10GB/s": maxRate,
	} {
		p, err := parse(File, []byte("network: {metered: true, rate: "+text+"}"), "", nil)
		if err != nil || p.Network() != (Network{Metered: true, Rate: want}) {
			t.Errorf("%s: %v, want %d", text, err, want)
		}
	}
}

func TestADoubtfulRateIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"200": "a number and a unit", "0": "a number and a unit", "": "a number and a unit", "-1MB/s": "a number and a unit", "1,5MB/s": "a number and a unit",
		"200kb/s": "bits and for bytes", "2Mb/s": "bits and for bytes", "2MBps": "bits and for bytes", "2MBPS": "bits and for bytes",
		"200KB": "a second", "200K": "a second", "1GB/month": "a second",
		"200B/s": "the least is 8KB/s", "0KB/s": "the least", "56kbps": "the least", strings.Repeat("9", 400) + "GB/s": "the most",
	} {
		_, err := parse(File, []byte("network:\n  rate: '"+text+"'"), "", nil)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", text, err, want)
		}
	}
}

func FuzzParseRate(f *testing.F) {
	f.Add("1.5 MiB/s")
	f.Fuzz(func(t *testing.T, text string) {
		if rate, fault := parseRate(text); fault == "" && (rate < MinRate || rate > maxRate) {
			t.Errorf("%q gave %d", text, rate)
		}
	})
}
