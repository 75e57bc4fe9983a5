// Tell answers each line with the wall time of its start, the wall time now, and the monotonic time between them.
package main

import (
	"bufio"
	"fmt"
	"os"
	"time"
)

var started = time.Now()

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(started.Unix(), time.Now().Unix(), int64(time.Since(started)))
	}
}
