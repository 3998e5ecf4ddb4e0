package main

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// codec says how a kind of field looks in PHP. In its expressions VALUE stands
// for the field's value and NAME for its name.
type codec struct {
	phpType string
	wire    protowire.Type
	zero    string
	isSet   string
	write   string
	read    string
}

const (
	readVarint = "Wire::readVarint($bytes, $at)"
	readBytes  = "Wire::readBytes($bytes, $at)"
)

var (
	int64Codec = codec{"int", protowire.VarintType, "0", "VALUE !== 0", "Wire::varint(VALUE)", readVarint}
	int32Codec = codec{"int", protowire.VarintType, "0", "VALUE !== 0", "Wire::int32(VALUE, 'NAME')", readVarint + " << 32 >> 32"}

	codecs = map[protoreflect.Kind]codec{
		protoreflect.Int64Kind:  int64Codec,
		protoreflect.Uint64Kind: int64Codec,
		protoreflect.Int32Kind:  int32Codec,
		protoreflect.EnumKind:   int32Codec,
		protoreflect.Uint32Kind: {"int", protowire.VarintType, "0", "VALUE !== 0", "Wire::uint32(VALUE, 'NAME')", readVarint + " & 0xffffffff"},
		protoreflect.BoolKind:   {"bool", protowire.VarintType, "false", "VALUE", `(VALUE ? "\x01" : "\x00")`, readVarint + " !== 0"},
		protoreflect.DoubleKind: {"float", protowire.Fixed64Type, "0.0", "VALUE !== 0.0", `\pack('e', VALUE)`, "Wire::readDouble($bytes, $at)"},
		protoreflect.StringKind: {"string", protowire.BytesType, "''", "VALUE !== ''", "Wire::text(VALUE, 'NAME')", readBytes},
		protoreflect.BytesKind:  {"string", protowire.BytesType, "''", "VALUE !== ''", "Wire::bytes(VALUE)", readBytes},
	}
)

// field is a proto field and its PHP form.
type field struct {
	*protogen.Field
	codec
}

func newField(source *protogen.Field) (field, error) {
	desc := source.Desc
	c, known := codecs[desc.Kind()]
	if desc.Kind() == protoreflect.MessageKind {
		name := className(desc.Message())
		// A message that occurs twice is merged, as protobuf requires.
		into := ", VALUE"
		if desc.IsList() {
			into = ""
		}
		c, known = codec{
			phpType: name,
			wire:    protowire.BytesType,
			write:   "Wire::bytes(VALUE->encode())",
			read:    name + "::decode(" + readBytes + into + ")",
		}, true
	}
	switch {
	case desc.IsMap():
		return field{}, fmt.Errorf("%s: maps are not supported", desc.FullName())
	case !known:
		return field{}, fmt.Errorf("%s: %s is not supported", desc.FullName(), desc.Kind())
	case desc.IsList() && c.wire != protowire.BytesType:
		return field{}, fmt.Errorf("%s: repeated %s is not supported", desc.FullName(), desc.Kind())
	case desc.HasPresence():
		c.phpType, c.zero, c.isSet = "?"+c.phpType, "null", "VALUE !== null"
	}
	return field{source, c}, nil
}

func property(source *protogen.Field) string { return source.Desc.JSONName() }

// expand fills in one of the codec's expressions.
func (f field) expand(expression, value string) string {
	return strings.NewReplacer("VALUE", value, "NAME", string(f.Desc.Name())).Replace(expression)
}

func (f field) tag() uint64 { return protowire.EncodeTag(f.Desc.Number(), f.wire) }

// tagLiteral is the encoded tag as a PHP string.
func (f field) tagLiteral() string {
	var literal string
	for _, b := range protowire.AppendVarint(nil, f.tag()) {
		literal += fmt.Sprintf(`\x%02x`, b)
	}
	return `"` + literal + `"`
}

// rivals are the other fields of the field's oneof.
func (f field) rivals() []*protogen.Field {
	var others []*protogen.Field
	if f.Oneof != nil {
		for _, other := range f.Oneof.Fields {
			if other != f.Field {
				others = append(others, other)
			}
		}
	}
	return others
}
