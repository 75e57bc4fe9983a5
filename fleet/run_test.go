package fleet

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

func TestARunsIDReadsBackInEitherCase(t *testing.T) {
	id := NewRunID()
	if got, err := ParseRunID(strings.ToUpper(id.String())); err != nil || got != id {
		t.Errorf("%s reads back as %s, %v", id, got, err)
	}
	for _, text := range []string{"", id.String()[1:], id.String() + "aa", strings.Repeat("0", 16)} {
		_, err := ParseRunID(text)
		wantProblem(t, text, err, "not a run's id")
	}
}

func TestAKeyNamesARunForOneIdentityOnly(t *testing.T) {
	id := KeyedRunID("ada", "deploy")
	if id != KeyedRunID("ada", "deploy") || id == KeyedRunID("bob", "deploy") || id == KeyedRunID("adad", "eploy") {
		t.Error("keys collide, or do not repeat")
	}
}

func TestAResultKeepsEveryByteThroughJSON(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		want := Result{
			Status: OK, Output: json.RawMessage("9007199254740993"),
			Stdout: string(rapid.SliceOf(rapid.Byte()).Draw(t, "stdout")), Stderr: rapid.String().Draw(t, "stderr"),
		}
		var got Result
		if data, err := json.Marshal(want); err != nil || json.Unmarshal(data, &got) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v from %s, %v", got, data, err)
		}
	})
}
