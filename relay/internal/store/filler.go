package store

// blockSize is that of the embedded JetStream's files.
const blockSize = 8 << 20

// Filler returns bytes that make an entry fill a file of its own. JetStream frees a log's files only whole, so what a quiet log has
// trimmed stays on the disk. A trim past such an entry leaves nothing of the earlier ones.
// It is nil if the disk is short of room, and on a cluster, where so large an entry is kept apart.
func (s *Store) Filler() []byte {
	if room := s.Room(); s.clustered || room.Total > 0 && room.Free < 8*blockSize {
		return nil
	}
	return make([]byte, blockSize)
}
