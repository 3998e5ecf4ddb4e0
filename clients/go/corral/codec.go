package corral

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// Codec turns values into bytes and back. A cache of a built-in integer type
// always stores decimal text, so that Increment works on it.
type Codec interface {
	// Marshal encodes a value into bytes that the client may keep.
	Marshal(value any) ([]byte, error)
	// Unmarshal decodes into a pointer to a value, and may keep data. After an
	// error the entry is rebuilt.
	Unmarshal(data []byte, into any) error
}

// JSON is the default [Codec]. It uses encoding/json.
type JSON struct{}

// Marshal implements [Codec].
func (JSON) Marshal(value any) ([]byte, error) { return json.Marshal(value) }

// Unmarshal implements [Codec].
func (JSON) Unmarshal(data []byte, into any) error { return json.Unmarshal(data, into) }

// Raw is the [Codec] that stores a []byte or a string as it is.
type Raw struct{}

// Marshal implements [Codec].
func (Raw) Marshal(value any) ([]byte, error) {
	switch value := value.(type) {
	case []byte:
		return bytes.Clone(value), nil
	case string:
		return []byte(value), nil
	}
	return nil, fmt.Errorf("the Raw codec takes []byte or string, not %T", value)
}

// Unmarshal implements [Codec].
func (Raw) Unmarshal(data []byte, into any) error {
	switch into := into.(type) {
	case *[]byte:
		*into = data
	case *string:
		*into = string(data)
	default:
		return fmt.Errorf("the Raw codec fills *[]byte or *string, not %T", into)
	}
	return nil
}

func isInteger[T any]() bool {
	switch any(new(T)).(type) {
	case *int, *int8, *int16, *int32, *int64, *uint, *uint8, *uint16, *uint32, *uint64:
		return true
	}
	return false
}
