package client

import "time"

func (f *Forward) SetConnectWait(wait time.Duration) { f.connectWait = wait }
