package follow_test

import (
	"os"
	"testing"
	"time"
)

func (d *folder) hold(name string) *os.File {
	writer, err := os.OpenFile(d.path(name), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	d.must(err)
	d.t.Cleanup(func() { _ = writer.Close() })
	return writer
}

func (d *folder) write(writer *os.File, text string) {
	_, err := writer.WriteString(text)
	d.must(err)
}

// outlast reads on, and expects no line, for far longer than the follower waits for anything.
func (d *folder) outlast() {
	d.t.Helper()
	since := time.Now()
	d.settle(func() bool { return time.Since(since) > 40*time.Millisecond })
}

func TestAnUnfinishedLineWaitsWhileItsWriterHasTheFileOpen(t *testing.T) {
	upAndDown(t, func(d *folder, during func(func())) {
		d.options.Quiet = time.Millisecond
		writer := d.hold("app.log")
		d.write(writer, "id,total\n1,12")
		d.start()
		d.expect("id,total")
		d.outlast()
		during(func() { d.write(writer, "50\n2,7") })
		d.expect("1,1250")
		d.outlast()
		d.must(writer.Close())
		d.expect("2,7")
	})
}

func TestAWriterThatNeverReopensIsFollowedWhereverItsFileGoes(t *testing.T) {
	for _, to := range []string{"old/app.log.1", "far/away/and/deep/app.log.1", "app.log.1.gz"} {
		d := newFolder(t, "app.log")
		d.options.Quiet = time.Millisecond
		writer := d.hold("app.log")
		d.write(writer, "one\n")
		d.start()
		d.expect("one")
		d.move("app.log", to)
		d.add("app.log", "two\n")
		d.expect("two")
		d.outlast()
		d.write(writer, "late\n")
		d.expect("late")
		d.must(writer.Close())
		d.outlast()
		d.expectGaps()
	}
}
