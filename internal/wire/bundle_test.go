package wire

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// batchFrame returns a batch of lines that are about 96 bytes long.
func batchFrame(random *rand.Rand, second, lines int) []byte {
	at := time.Unix(1_800_000_000+int64(second), random.Int64N(1e9))
	var records [][]byte
	for range lines {
		records = append(records, fmt.Appendf(nil, `{"time":%q,"level":"info","sale":"%011x","total":%d}`, at.UTC().Format(time.RFC3339Nano), random.Int64N(1<<44), random.IntN(999)))
	}
	return Append(nil, &Batch{Collector: "sales", Stream: "sales", Store: 1<<63 + 1, Number: uint64(at.UnixMicro()), Time: at, Count: lines, Records: Pack(records)})
}

// openAll returns the frames of a body's batches, as they were before any were bundled.
func openAll(t *testing.T, body []byte) (frames [][]byte) {
	var opener Bundler
	for frame, err := range UploadKinds.Split(body) {
		if err != nil {
			t.Fatal(err)
		}
		bundle, isBundle := frame.(*Bundle)
		if !isBundle {
			frames = append(frames, Append(nil, frame))
			continue
		}
		batches, err := opener.Open(bundle)
		if err != nil {
			t.Fatal(err)
		}
		for _, b := range batches {
			b.Records = Pack(bytes.Split(b.Records, []byte("\n"))[:b.Count])
			frames = append(frames, Append(nil, b))
		}
	}
	return frames
}

func TestBundlesGiveBackTheSameBatchesInOrder(t *testing.T) {
	for seed := range uint64(5) {
		random := rand.New(rand.NewPCG(seed, 1))
		var bundler Bundler
		var body []byte
		var sent [][]byte
		for _, count := range []int{1, 3, 1, 0, 150, 1, 2} {
			var frames [][]byte
			for range count {
				frames = append(frames, batchFrame(random, len(sent), []int{0, 1, 1, 100, 100}[random.IntN(5)]))
			}
			if random.IntN(2) == 0 {
				frames = append(frames, batchFrame(random, 0, 1000), batchFrame(random, 0, 1))
			}
			body, sent = bundler.Append(body, frames), append(sent, frames...)
		}
		if got := openAll(t, body); !bytes.Equal(bytes.Join(got, nil), bytes.Join(sent, nil)) {
			t.Fatalf("seed %d: %d batches were sent, and the %d that came differ", seed, len(sent), len(got))
		}
	}
}

func TestALoneLineIsCompressedAgainstThoseBeforeIt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var bundler Bundler
	alone, bundled := 0, 0
	for second := range 45 {
		frame := batchFrame(random, second, 1)
		alone += len(frame)
		bundled += len(bundler.Append(nil, [][]byte{frame}))
	}
	t.Logf("a line takes %d bytes alone, and %d in a bundle", alone/45, bundled/45)
	if bundled > alone/2 {
		t.Error("that is not even half")
	}
}

func bundleOf(plain []byte) *Bundle {
	var bundle Bundle
	_ = Unmarshal(new(Bundler).appendBundle(nil, plain)[lengthSize+1:], &bundle)
	return &bundle
}

func TestABundleThatIsDamagedOrPastALimitIsRefused(t *testing.T) {
	one := Append(nil, &Batch{})
	good := bundleOf(one)
	for name, bundle := range map[string]*Bundle{
		"too large":      bundleOf(Append(nil, &Batch{Records: make([]byte, MaxBundle)})),
		"too many":       bundleOf(bytes.Repeat(one, MaxBundledBatches+1)),
		"no batch":       bundleOf(Append(nil, &Receipt{})),
		"half a batch":   bundleOf(one[:len(one)-1]),
		"negative":       {Size: -1, Deflated: good.Deflated},
		"less than said": {Size: good.Size + 1, Deflated: good.Deflated},
		"not deflated":   {Size: 10, Deflated: []byte("\xff\xff\xff")},
	} {
		if _, err := new(Bundler).Open(bundle); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: the error is %v", name, err)
		}
	}
}

func FuzzBundle(f *testing.F) {
	good := bundleOf(Append(nil, &Batch{Count: 1, Records: []byte("{}\n")}))
	f.Add(good.Size, good.Deflated)
	f.Fuzz(func(t *testing.T, size int, deflated []byte) {
		if batches, err := new(Bundler).Open(&Bundle{size, deflated}); (err == nil) != (len(batches) > 0) {
			t.Errorf("it has %d batches, and the error is %v", len(batches), err)
		}
	})
}
