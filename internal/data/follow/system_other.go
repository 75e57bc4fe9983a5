//go:build !linux

package follow

import "os"

func writerOf(*os.File) writer { return unknownWriter }

func identityOf(*os.File) uint32 { return 0 }

func pathOf(*os.File) string { return "" }
