//go:build amd64

// Powerdisk is a disk whose power can be cut. It shows one folder at another through FUSE, and remembers what has not been synced:
//
//	powerdisk FOLDER MOUNT
//
// It prints "ok" once it is mounted, and after each of these lines of input:
//
//	ignore REGEXP   from now on, a sync of a file whose path matches succeeds and does nothing
//	stall           from now on, no sync returns
//	cut SEED NEXT   writes what survives to the new folder NEXT, and exits; with the seed 0 that is only what was synced
//
// It is a process of its own because one that serves its own files can hang for good when it is killed.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: powerdisk FOLDER MOUNT")
	}
	syscall.Umask(0) // the kernel has applied the caller's
	d := newDisk(os.Args[1])
	mount(d, os.Args[1], os.Args[2])
	fmt.Println("ok")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		command, argument, _ := strings.Cut(lines.Text(), " ")
		switch command {
		case "ignore":
			d.ignored.Store(regexp.MustCompile(argument))
		case "stall":
			d.stalled.Store(true)
		case "cut":
			seed, next, _ := strings.Cut(argument, " ")
			d.cut(must(strconv.ParseUint(seed, 10, 64)), next)
			fmt.Println("ok")
			return
		default:
			log.Fatalf("there is no command %q", command)
		}
		fmt.Println("ok")
	}
}

func mount(d *disk, folder, at string) {
	loopback := must(fs.NewLoopbackRoot(folder)).(*fs.LoopbackNode)
	root := &node{LoopbackNode: loopback, disk: d}
	loopback.RootData.RootNode = root
	// Every change goes through the kernel, so what it has cached stays true.
	cached := time.Hour
	must(fs.Mount(at, root, &fs.Options{
		EntryTimeout: &cached, AttrTimeout: &cached, NullPermissions: true,
		RootStableAttr: &fs.StableAttr{Ino: d.root.number},
		// With passthrough the kernel would write to the folder unseen.
		MountOptions: fuse.MountOptions{DirectMountStrict: true, DisabledCapabilities: fuse.CAP_PASSTHROUGH},
	}))
}

// check ends the program on an error, since a disk that has lost track proves nothing.
func check(err error) {
	if err != nil {
		log.Fatal("powerdisk: ", err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
