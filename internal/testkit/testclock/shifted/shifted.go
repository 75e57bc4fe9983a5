// Package shifted moves the wall clock of the program that imports it. Only testclock links it into anything.
//
// The runtime reads both clocks through one pointer to the kernel's clock_gettime. This package
// points that at a function which adds an offset to the wall clock, and leaves the monotonic one alone.
package shifted

// Variable names the file that holds the offset: a number of seconds, as an int64 in the machine's byte order.
// Without it the clock is true.
const Variable = "EDGECTL_TEST_CLOCK"
