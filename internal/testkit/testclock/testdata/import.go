package main

import _ "github.com/edgectl/edgectl/internal/testkit/testclock/shifted"
