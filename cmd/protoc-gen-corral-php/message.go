package main

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/compiler/protogen"
)

func (g generator) message(message *protogen.Message) error {
	if !g.claim(message.Desc) {
		return nil
	}
	var fields []field
	for _, source := range message.Fields {
		f, err := newField(source)
		if err != nil {
			return err
		}
		fields = append(fields, f)
		if f.Enum != nil {
			g.enum(f.Enum)
		}
		if f.Message != nil {
			if err := g.message(f.Message); err != nil {
				return err
			}
		}
	}

	c := g.class(className(message.Desc), message.Desc, message.Comments.Leading, "StatusException", "Wire")
	c.constructor(fields)
	slices.SortFunc(fields, func(a, b field) int { return cmp.Compare(a.tag(), b.tag()) })
	c.encoder(fields)
	c.decoder(fields)
	c.close("}")
	return nil
}

func (c *class) constructor(fields []field) {
	if len(fields) == 0 {
		return
	}
	c.open("public function __construct(")
	for _, f := range fields {
		switch {
		case f.Desc.IsList():
			c.doc(f.Comments.Leading, "@var list<"+f.phpType+">")
			c.line("public array $%s = [],", property(f.Field))
			continue
		case f.Enum != nil:
			c.doc(f.Comments.Leading, "@see "+className(f.Enum.Desc))
		default:
			c.doc(f.Comments.Leading)
		}
		c.line("public %s $%s = %s,", f.phpType, property(f.Field), f.zero)
	}
	c.close(") {")
	c.line("}")
	c.blank()
}

func (c *class) encoder(fields []field) {
	c.doc("", "@throws StatusException if a field holds what its proto type cannot")
	c.line("public function encode(): string")
	c.open("{")
	c.line("$bytes = '';")
	for _, f := range fields {
		value := "$this->" + property(f.Field)
		if f.Desc.IsList() {
			c.open("foreach (%s as $item) {", value)
			value = "$item"
		} else {
			c.open("if (%s) {", f.expand(f.isSet, value))
		}
		c.line("$bytes .= %s . %s;", f.tagLiteral(), f.expand(f.write, value))
		c.close("}")
	}
	c.blank()
	c.line("return $bytes;")
	c.close("}")
	c.blank()
}

func (c *class) decoder(fields []field) {
	c.doc("Unknown fields are skipped.",
		"@param self|null $into a message to merge the fields into",
		"@throws StatusException if the bytes are malformed")
	c.line("public static function decode(string $bytes, ?self $into = null): self")
	c.open("{")
	c.line("$message = $into ?? new self();")
	c.open(`for ($at = 0, $end = \strlen($bytes); $at < $end;) {`)
	c.open("switch ($tag = %s) {", readVarint)
	for _, f := range fields {
		value := "$message->" + property(f.Field)
		target := value
		if f.Desc.IsList() {
			target += "[]"
		}
		c.open("case %d:", f.tag())
		c.line("%s = %s;", target, f.expand(f.read, value))
		for _, rival := range f.rivals() {
			c.line("$message->%s = null;", property(rival))
		}
		c.line("break;")
		c.depth--
	}
	c.open("default:")
	c.line("Wire::skip($bytes, $at, $tag);")
	c.depth--
	c.close("}")
	c.close("}")
	c.blank()
	c.line("return $message;")
	c.close("}")
}
