package loss

import (
	"cmp"
	"encoding/json"
	"math"
	"reflect"
	"strconv"
	"strings"
)

func isNumber(v reflect.Value) bool {
	return v.CanInt() || v.CanUint() || v.CanFloat() || v.Type() == reflect.TypeFor[json.Number]()
}

func sameNumber(a, b reflect.Value) bool {
	switch {
	case a.CanInt() && b.CanInt():
		return a.Int() == b.Int()
	case a.Kind() == reflect.Float32 && b.CanFloat():
		return sameFloat(a.Float(), float64(float32(b.Float())))
	case a.CanFloat() && b.CanFloat():
		return sameFloat(a.Float(), b.Float())
	}
	return digits(a) == digits(b)
}

func sameFloat(a, b float64) bool { return a == b || math.IsNaN(a) && math.IsNaN(b) }

// digits writes a number exactly if it is whole, and otherwise as a float64.
func digits(v reflect.Value) string {
	var f float64
	switch {
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10)
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10)
	case v.CanFloat():
		f = v.Float()
	case !strings.ContainsAny(v.String(), ".eE"):
		return cmp.Or(v.String(), "0")
	default:
		f, _ = strconv.ParseFloat(v.String(), 64)
	}
	if f == math.Trunc(f) {
		return strconv.FormatFloat(f, 'f', 0, 64)
	}
	return strconv.FormatFloat(f, 'g', -1, 64)
}
