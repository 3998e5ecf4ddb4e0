// Package loss finds what a value has lost on its way through a codec.
//
// It is no test of equality. It passes over differences that hold no data, it compares
// across the types that an interface may have, it stops at the first loss, and it
// describes that with the program's names alone, never with a value or a map's key.
package loss

import (
	"bytes"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// maxDepth ends the search in a value that is nested deeper.
const maxDepth = 200

// A Loss is a difference that a user of the value could see.
type Loss struct {
	// Path leads to it from the value, as in ".Lines[].Price". It is empty for the value itself.
	Path string
	What string
}

// Find returns the first loss between a value and its decoded copy, or nil.
func Find[T any](sent, received *T) *Loss {
	s := search{seen: map[visit]bool{}}
	return s.compare(reflect.ValueOf(sent).Elem(), reflect.ValueOf(received).Elem(), 0)
}

type search struct {
	// seen has the pairs of pointers that were followed, so that a cycle ends.
	seen map[visit]bool
}

type visit struct {
	sent, received uintptr
	of             reflect.Type
}

func lost(what string) *Loss { return &Loss{What: what} }

func unless(same bool, what string) *Loss {
	if same {
		return nil
	}
	return lost(what)
}

func (l *Loss) under(step string) *Loss {
	if l != nil {
		l.Path = step + l.Path
	}
	return l
}

func (s search) compare(a, b reflect.Value, depth int) *Loss {
	if depth++; depth > maxDepth || s.revisits(a, b) {
		return nil
	}
	switch a, b = inner(a), inner(b); {
	case isEmpty(a) && isEmpty(b):
		return nil
	case !a.IsValid() || !b.IsValid():
		return lost("it comes back as nil, or was nil and is not")
	case a.Type() == b.Type() && a.CanInterface():
		if l, decided := compareEncoded(a, b); decided {
			return l
		}
	}
	return s.compareKinds(a, b, depth)
}

func (s search) revisits(a, b reflect.Value) bool {
	if kind := a.Kind(); kind != reflect.Pointer && kind != reflect.Map || b.Kind() != kind {
		return false
	}
	v := visit{a.Pointer(), b.Pointer(), a.Type()}
	was := s.seen[v]
	s.seen[v] = true
	return was
}

// inner looks through pointers and interfaces. It returns the zero Value for nil.
func inner(v reflect.Value) reflect.Value {
	for i := 0; i < maxDepth && (v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface); i++ {
		v = v.Elem()
	}
	return v
}

func isEmpty(v reflect.Value) bool {
	return !v.IsValid() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
}

func (s search) compareKinds(a, b reflect.Value, depth int) *Loss {
	switch kind := a.Kind(); {
	case isNumber(a) && isNumber(b):
		return unless(sameNumber(a, b), "a number changes; in an interface, JSON keeps only a float64's 53 bits")
	case isList(a) && isList(b):
		return s.compareLists(a, b, depth)
	case kind != b.Kind(), kind == reflect.Struct && a.Type() != b.Type():
		return lost("a " + a.Type().String() + " comes back as a " + b.Type().String())
	case kind == reflect.Struct:
		return s.compareFields(a, b, depth)
	case kind == reflect.Map:
		return s.compareMaps(a, b, depth)
	case kind == reflect.String && !utf8.ValidString(a.String()):
		return unless(a.String() == b.String(), "a string that is not UTF-8 changes")
	case kind == reflect.String:
		return unless(a.String() == b.String(), "a string changes")
	case kind == reflect.Bool:
		return unless(a.Bool() == b.Bool(), "a bool changes")
	}
	return nil
}

// encodesItself reports whether a type says for itself what its data is. Its unexported
// fields may then differ, as those of two equal big.Ints do.
func encodesItself(t reflect.Type) bool {
	t = reflect.PointerTo(t)
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]()) ||
		t.Implements(reflect.TypeFor[encoding.BinaryMarshaler]())
}

// compareEncoded compares two values of a type that encodes itself. That leaves a struct's
// exported fields undecided: one that embeds a time has the time's encoding, and loses the rest.
func compareEncoded(a, b reflect.Value) (l *Loss, decided bool) {
	if a.Type().PkgPath() == "" && a.Kind() != reflect.Struct || !encodesItself(a.Type()) {
		return nil, false
	}
	if at, isTime := reflect.TypeAssert[time.Time](a); isTime {
		bt, _ := reflect.TypeAssert[time.Time](b)
		return unless(at.Equal(bt), "a time changes"), true
	}
	l = unless(bytes.Equal(encoded(a), encoded(b)), "a "+a.Type().String()+" does not decode to what it encodes")
	return l, l != nil || a.Kind() != reflect.Struct
}

// encoded returns nil for a value that cannot be encoded.
func encoded(v reflect.Value) (data []byte) {
	if !v.CanAddr() {
		addressable := reflect.New(v.Type()).Elem()
		addressable.Set(v)
		v = addressable
	}
	switch value := v.Addr().Interface().(type) {
	case json.Marshaler, encoding.TextMarshaler:
		data, _ = json.Marshal(value)
	case encoding.BinaryMarshaler:
		data, _ = value.MarshalBinary()
	}
	return data
}

func (s search) compareFields(a, b reflect.Value, depth int) *Loss {
	t := a.Type()
	// A generated message keeps its own bookkeeping in its unexported fields.
	_, isMessage := reflect.PointerTo(t).MethodByName("ProtoMessage")
	opaque := isMessage || encodesItself(t)
	for i := range t.NumField() {
		field := t.Field(i)
		promotes := field.Anonymous && inner(a.Field(i)).Kind() == reflect.Struct
		var l *Loss
		switch sent, received := a.Field(i), b.Field(i); {
		case holdsNoData(field):
		case field.IsExported() || promotes:
			l = s.compare(sent, received, depth)
		case !opaque:
			l = unless(sent.IsZero() || isEmpty(inner(sent)) || !received.IsZero(), "an unexported field is not stored")
		}
		if l != nil {
			return l.under("." + field.Name)
		}
	}
	return nil
}

// holdsNoData reports whether a field is left out on purpose, or is one that no codec could keep.
func holdsNoData(field reflect.StructField) bool {
	t := field.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	leftOut := slices.ContainsFunc(strings.Fields(string(field.Tag)), func(tag string) bool {
		return strings.HasSuffix(tag, `:"-"`) && slices.Contains(codecTags, strings.TrimSuffix(tag, `:"-"`))
	})
	return leftOut || field.Name == "_" || t.Kind() == reflect.Func || t.Kind() == reflect.Chan || t.PkgPath() == "sync" || t.PkgPath() == "context"
}

// codecTags are the struct tags by which "-" keeps a field from a codec.
var codecTags = []string{"json", "msgpack", "cbor", "codec"}

func isList(v reflect.Value) bool { return v.Kind() == reflect.Slice || v.Kind() == reflect.Array }

func (s search) compareLists(a, b reflect.Value, depth int) *Loss {
	if a.Len() != b.Len() {
		return lost("a list changes its length")
	}
	if a.Kind() == reflect.Slice && a.Type() == b.Type() && a.Type().Elem().Kind() == reflect.Uint8 {
		return unless(bytes.Equal(a.Bytes(), b.Bytes()), "bytes change")
	}
	for i := range a.Len() {
		if l := s.compare(a.Index(i), b.Index(i), depth); l != nil {
			return l.under("[]")
		}
	}
	return nil
}

func (s search) compareMaps(a, b reflect.Value, depth int) *Loss {
	from, to := a.Type().Key(), b.Type().Key()
	switch {
	case a.Len() != b.Len():
		return lost("a map changes its size")
	case from != to && (from.Kind() != to.Kind() || !from.ConvertibleTo(to)) && !from.AssignableTo(to):
		return lost("a " + a.Type().String() + " comes back as a " + b.Type().String())
	case from.Kind() == reflect.Struct, from.Kind() == reflect.Pointer:
		return nil // Such keys, times for one, may mean the same without being equal.
	}
	for key, value := range a.Seq2() {
		other := b.MapIndex(key.Convert(to))
		if !other.IsValid() {
			return lost("a map's key changes, as one that is not UTF-8 does")
		}
		if l := s.compare(value, other, depth); l != nil {
			return l.under("[]")
		}
	}
	return nil
}
