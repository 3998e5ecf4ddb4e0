package main

import (
	"regexp"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
)

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)

// enum writes constants, not a PHP enum, so that a field can hold a number
// that only a newer server knows.
func (g generator) enum(enum *protogen.Enum) {
	if !g.claim(enum.Desc) {
		return
	}
	prefix := strings.ToUpper(wordStart.ReplaceAllString(string(enum.Desc.Name()), "${1}_${2}")) + "_"
	c := g.class(className(enum.Desc), enum.Desc, enum.Comments.Leading)
	for _, value := range enum.Values {
		c.doc(value.Comments.Leading)
		c.line("public const %s = %d;", strings.TrimPrefix(string(value.Desc.Name()), prefix), value.Desc.Number())
	}
	c.close("}")
}
