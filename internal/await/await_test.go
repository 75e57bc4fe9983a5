package await

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestASleepEndsWithItsTimeOrItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := Sleep(ctx, time.Second); err != nil {
			t.Errorf("a short sleep gave %v", err)
		}
		if err := Sleep(ctx, time.Hour); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a long sleep gave %v", err)
		}
	})
}

func TestPausesGrowToTheLongestAndStartAgainAfterAReset(t *testing.T) {
	b := Backoff{First: 10, Longest: 50}
	got := []time.Duration{b.Next(), b.Next(), b.Next(), b.Next(), b.Next()}
	b.Reset()
	got = append(got, b.Next())
	if want := []time.Duration{10, 20, 40, 50, 50, 10}; !slices.Equal(got, want) {
		t.Errorf("the pauses were %v", got)
	}
}

func TestASignalWakesAllWhoWaitedAndNobodyWhoCameLater(t *testing.T) {
	var s Signal
	s.Raise()
	first, second := s.Next(), s.Next()
	s.Raise()
	for i, c := range []<-chan struct{}{first, second, s.Next()} {
		woken := false
		select {
		case <-c:
			woken = true
		default:
		}
		if woken != (i < 2) {
			t.Errorf("waiter %d woken: %t", i, woken)
		}
	}
}
