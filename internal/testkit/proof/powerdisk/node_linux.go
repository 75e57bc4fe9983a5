//go:build amd64

package main

import (
	"context"
	"path/filepath"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// node passes each request on to the real folder, and tells the disk of those that change something.
type node struct {
	*fs.LoopbackNode
	disk *disk
}

func (n *node) WrapChild(_ context.Context, child fs.InodeEmbedder) fs.InodeEmbedder {
	return &node{LoopbackNode: child.(*fs.LoopbackNode), disk: n.disk}
}

// objectLocked returns nil for a file that has been removed.
func (n *node) objectLocked() *object { return n.disk.objects[n.StableAttr().Ino] }

func (n *node) trackLocked(name string) {
	n.disk.trackLocked(filepath.Join(n.objectLocked().path(), name))
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	n.disk.mu.Lock()
	defer n.disk.mu.Unlock()
	child, file, _, errno := n.LoopbackNode.Create(ctx, name, flags, mode, out)
	if errno == 0 {
		n.trackLocked(name)
	}
	return child, file, 0, errno
}

// Open lets the kernel keep a file's pages, since nothing changes it unseen.
func (n *node) Open(ctx context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	file, _, errno := n.LoopbackNode.Open(ctx, flags)
	return file, fuse.FOPEN_KEEP_CACHE, errno
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	n.disk.mu.Lock()
	defer n.disk.mu.Unlock()
	child, errno := n.LoopbackNode.Mkdir(ctx, name, mode, out)
	if errno == 0 {
		n.trackLocked(name)
	}
	return child, errno
}

func (n *node) Unlink(ctx context.Context, name string) syscall.Errno {
	n.disk.mu.Lock()
	defer n.disk.mu.Unlock()
	return n.LoopbackNode.Unlink(ctx, name)
}

func (n *node) Rmdir(ctx context.Context, name string) syscall.Errno {
	n.disk.mu.Lock()
	defer n.disk.mu.Unlock()
	return n.LoopbackNode.Rmdir(ctx, name)
}

func (n *node) Rename(ctx context.Context, name string, to fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	n.disk.mu.Lock()
	defer n.disk.mu.Unlock()
	errno := n.LoopbackNode.Rename(ctx, name, to, newName, flags)
	if errno == 0 {
		tie(n.objectLocked(), to.(*node).objectLocked())
	}
	return errno
}

func (n *node) Write(ctx context.Context, file fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	n.disk.mu.Lock()
	defer n.disk.mu.Unlock()
	n.objectLocked().beforeChange(offset, offset+int64(len(data)))
	return file.(fs.FileWriter).Write(ctx, data, offset)
}

func (n *node) Setattr(ctx context.Context, file fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	n.disk.mu.Lock()
	defer n.disk.mu.Unlock()
	if size, resized := in.GetSize(); resized {
		n.objectLocked().beforeChange(int64(size), toTheEnd)
	}
	return n.LoopbackNode.Setattr(ctx, file, in, out)
}

// Allocate and CopyFileRange are refused, as on some real file systems, so that every change is a write or a truncation.
func (*node) Allocate(context.Context, fs.FileHandle, uint64, uint64, uint32) syscall.Errno {
	return syscall.EOPNOTSUPP
}

func (*node) CopyFileRange(context.Context, fs.FileHandle, uint64, *fs.Inode, fs.FileHandle, uint64, uint64, uint64) (uint32, syscall.Errno) {
	return 0, syscall.ENOSYS
}

// OpendirHandle hides the real folder's way to sync, so that Fsync is called for folders too.
func (n *node) OpendirHandle(ctx context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	type listing interface {
		fs.FileReaddirenter
		fs.FileSeekdirer
		fs.FileReleasedirer
	}
	folder, _, errno := n.LoopbackNode.OpendirHandle(ctx, flags)
	if errno != 0 {
		return nil, 0, errno
	}
	return struct{ listing }{folder.(listing)}, 0, 0
}

// Fsync also keeps the path that leads to what is synced. POSIX does not promise that, but Linux's usual file systems do it, and NATS relies on it.
func (n *node) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno {
	if n.disk.stalled.Load() {
		select {}
	}
	if ignored := n.disk.ignored.Load(); ignored != nil && ignored.MatchString(n.Path(nil)) {
		return 0
	}
	n.disk.mu.Lock()
	defer n.disk.mu.Unlock()
	synced := n.objectLocked()
	if synced == nil {
		return 0
	}
	n.disk.syncLocked(synced)
	for name, parent := n.Parent(); parent != nil; name, parent = parent.Parent() {
		folder := parent.Operations().(*node).objectLocked()
		if folder == nil {
			break
		}
		n.disk.keepNameLocked(folder, name, synced)
		synced = folder
	}
	return 0
}
