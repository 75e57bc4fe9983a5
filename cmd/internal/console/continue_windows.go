package console

import "os"

// notifyContinued has nothing to say, since Windows has no job control.
func notifyContinued(chan<- os.Signal) {}
