package loss_test

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/gob"
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/corral-cache/corral/clients/go/corral/internal/loss"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

func through[T any](t *testing.T, value T, marshal func(any) ([]byte, error), unmarshal func([]byte, any) error) string {
	t.Helper()
	var received T
	data, err := marshal(value)
	if err = errors.Join(err, unmarshal(data, &received)); err != nil {
		t.Fatal(err)
	}
	if l := loss.Find(&value, &received); l != nil {
		return l.Path + ": " + l.What
	}
	return ""
}

func viaJSON[T any](t *testing.T, value T) string {
	t.Helper()
	return through(t, value, json.Marshal, json.Unmarshal)
}

func viaGob[T any](t *testing.T, value T) string {
	t.Helper()
	return through(t, value, func(v any) ([]byte, error) {
		var data bytes.Buffer
		err := gob.NewEncoder(&data).Encode(v)
		return data.Bytes(), err
	}, func(data []byte, into any) error { return gob.NewDecoder(bytes.NewReader(data)).Decode(into) })
}

type (
	object = map[string]any
	colour string
	line   struct {
		Name  string
		cents int
	}
	base struct {
		ID int
		At time.Time
	}
	guarded struct {
		sync.Mutex
		base
		once   *sync.Once
		ctx    context.Context
		done   chan int
		format func()
		memo   string         `json:"-"`
		unset  int            //nolint:unused // A field that stays zero loses nothing.
		Secret string         `json:"-"`
		Lines  []line         `json:",omitempty"`
		Counts map[string]int `json:",omitempty"`
		List   *[]int
	}
	dated struct {
		time.Time
		Title string
	}
	// oneWay encodes its field, and has no way to decode it.
	oneWay struct{ n int }
	// tree links its children to their parent when it is decoded.
	tree struct {
		Children []*tree
		parent   *tree
	}
)

func (o oneWay) MarshalJSON() ([]byte, error) { return json.Marshal(object{"n": o.n}) }

func (t *tree) UnmarshalJSON(data []byte) error {
	type plain tree
	err := json.Unmarshal(data, (*plain)(t))
	for _, child := range t.Children {
		child.parent = t
	}
	return err
}

func TestWhatCannotMatterIsNoLoss(t *testing.T) {
	locked := &guarded{
		base: base{1, time.Now()}, once: new(sync.Once), ctx: t.Context(), done: make(chan int), format: func() {}, memo: "m", Secret: "s",
		Lines: []line{}, Counts: map[string]int{}, List: new([]int),
	}
	locked.Lock()
	defer locked.Unlock()
	root := &tree{Children: []*tree{{}, {}, {}}}
	for _, child := range root.Children {
		child.parent = root
	}
	message := &corralv1.Entry{Value: []byte("v"), Tags: []string{"t"}}
	proto.Size(message)
	for name, lost := range map[string]string{
		"a monotonic reading":       viaJSON(t, time.Now()),
		"a zone's name":             viaJSON(t, []*time.Time{new(time.Now().In(time.FixedZone("here", 3600))), nil}),
		"times as keys":             viaJSON(t, map[time.Time]int{time.Now(): 1}),
		"a null time":               viaJSON(t, sql.NullTime{Time: time.Now(), Valid: true}),
		"fields without data":       viaJSON(t, locked),
		"numbers in an interface":   viaJSON(t, []any{1, uint8(2), int64(1 << 60), float32(0.1), 1e300, time.Second, json.Number("0.10"), json.Number("7")}),
		"lists and maps in one":     viaJSON(t, object{"a": []string{"x"}, "b": map[colour]int{"red": 1}, "c": colour("red"), "d": [1]*int{new(1)}}),
		"nils in one":               viaJSON(t, object{"a": nil, "b": (*line)(nil), "c": []int(nil), "d": object{}}),
		"raw JSON's spaces":         viaJSON(t, json.RawMessage(`{ "a": "<b>" }`)),
		"an address's length":       viaJSON(t, net.IP{127, 0, 0, 1}),
		"an address":                viaJSON(t, netip.MustParseAddr("::1")),
		"a big number":              viaJSON(t, new(big.Int).Sub(big.NewInt(5), big.NewInt(5))),
		"a URL":                     viaJSON(t, url.URL{Scheme: "https", Host: "example.com"}),
		"a message's bookkeeping":   viaJSON(t, message),
		"links to a parent":         viaJSON(t, root),
		"NaN":                       viaGob(t, []float64{math.NaN()}),
		"bytes that are not UTF-8":  viaJSON(t, []byte("\xff")),
		"such a string, if it kept": viaGob(t, "\xff"),
	} {
		if lost != "" {
			t.Errorf("%s: %s", name, lost)
		}
	}
}

func TestALossIsNamedWithoutItsData(t *testing.T) {
	type flag struct {
		On   *bool
		Name string
	}
	for want, lost := range map[string]string{
		": a string that is not UTF-8":               viaJSON(t, "secret\xff"),
		"[]: a number changes":                       viaJSON(t, object{"secret": 9007199254740993}),
		"[][]: a number changes":                     viaJSON(t, [][]any{{json.Number("9007199254740993")}}),
		"[].cents: an unexported field":              viaJSON(t, []line{{"secret", 0}, {"secret", 5}}),
		": a map's key changes":                      viaJSON(t, map[string]int{"secret\xff": 1}),
		": a map changes its size":                   viaJSON(t, map[string]int{"\xfe": 1, "\xff": 1}),
		"[]: a loss_test.line comes back as a map":   viaJSON(t, []any{line{Name: "secret"}}),
		"[]: a time.Time comes back as a string":     viaJSON(t, object{"secret": time.Now()}),
		"[]: a []uint8 comes back as a string":       viaJSON(t, object{"secret": []byte("secret")}),
		": a map[int]string comes back as a map":     viaJSON[any](t, map[int]string{1: "secret"}),
		".at: an unexported field":                   viaJSON(t, struct{ at time.Time }{time.Now()}),
		".Title: a string changes":                   viaJSON(t, dated{time.Now(), "secret"}),
		": a loss_test.oneWay does not decode":       viaJSON(t, oneWay{1}),
		".On: it comes back as nil":                  viaGob(t, flag{new(false), "secret"}),
		": a time changes":                           viaJSON(t, time.Now().In(time.FixedZone("with seconds", 3601))),
		".Lines[].Name: a string that is not UTF-8 ": viaJSON(t, &guarded{Lines: []line{{Name: "\xff"}}}),
	} {
		if !strings.HasPrefix(lost, want) || strings.Contains(lost, "secret") {
			t.Errorf("got %q, want %q", lost, want)
		}
	}
}

func TestASearchEndsInAValueWithCycles(t *testing.T) {
	ring := func() *tree {
		node := new(tree)
		node.Children = []*tree{node, node, node}
		return node
	}
	if l := loss.Find(ring(), ring()); l != nil {
		t.Error(l)
	}
}

func FuzzDecodedJSONLosesNothingMore(f *testing.F) {
	f.Add(`{"a": [1, -0, 1e400, "\ud800", null, {}, []], "": true}`)
	f.Add(`[0.1, 9007199254740993, {"é": [[]]}]`)
	f.Fuzz(func(t *testing.T, text string) {
		var value any
		if json.Unmarshal([]byte(text), &value) != nil {
			return
		}
		if lost := viaJSON(t, value); lost != "" {
			t.Error(lost)
		}
	})
}
