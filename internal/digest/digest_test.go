package digest_test

import (
	"testing"

	"github.com/edgectl/edgectl/internal/digest"
)

func TestANameIsTheOneThatEarlierVersionsStored(t *testing.T) {
	if got := digest.Short([]byte("abc")); got != "ba7816bf8f01cfea414140de" {
		t.Errorf("it is %s", got)
	}
}
