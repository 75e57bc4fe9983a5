package transport

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// eachPath runs on every transport, on bare loopback and with a round trip of 100 ms.
func eachPath(b *testing.B, run func(*testing.B, *Conn)) {
	for _, trip := range []time.Duration{0, 100 * time.Millisecond} {
		for _, kind := range Kinds() {
			b.Run(fmt.Sprintf("%s/%s", trip, kind), func(b *testing.B) {
				r := startRelay(b)
				address := r.Addr()
				if trip > 0 {
					f := testnet.Forward(b, address)
					f.SetDelay(trip / 2)
					address = f.Addr()
				}
				run(b, dial(b, r.dialer(kind), direct(address)))
			})
		}
	}
}

func BenchmarkDial(b *testing.B) {
	for _, kind := range Kinds() {
		b.Run(string(kind), func(b *testing.B) {
			r := startRelay(b)
			for b.Loop() {
				conn := must(r.dialer(kind).Dial(b.Context(), direct(r.Addr()), ""))
				must(call(conn, "/who", nil))
				_ = conn.Close()
			}
		})
	}
}

// BenchmarkReplies keeps 64 small messages in flight, and writes those that are ready together.
func BenchmarkReplies(b *testing.B) {
	const size, inFlight = 100, 64
	eachPath(b, func(b *testing.B, conn *Conn) {
		s := open(b, conn, "/echo")
		in, out := bufio.NewReaderSize(s, size*inFlight), bufio.NewWriterSize(s, size*inFlight)
		message := make([]byte, size)
		must(out.Write(make([]byte, size*inFlight)))
		for b.Loop() {
			if in.Buffered() < size {
				must(0, out.Flush())
			}
			must(io.ReadFull(in, message))
			must(out.Write(message))
		}
	})
}

const copySize = 100 << 20

func BenchmarkUpload(b *testing.B) {
	eachPath(b, func(b *testing.B, conn *Conn) {
		b.SetBytes(copySize)
		for b.Loop() {
			must(call(conn, "/sink", io.LimitReader(zeros{}, copySize)))
		}
	})
}

func BenchmarkDownload(b *testing.B) {
	eachPath(b, func(b *testing.B, conn *Conn) {
		b.SetBytes(copySize)
		for b.Loop() {
			response, err := conn.RoundTrip(must(http.NewRequest(http.MethodGet, Origin+"/source/"+strconv.Itoa(copySize), nil)))
			must(0, err)
			must(io.Copy(io.Discard, response.Body))
			_ = response.Body.Close()
		}
	})
}
