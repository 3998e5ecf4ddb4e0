package outbox

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// formats change how a column's value is written.
var formats = []string{"lower", "hex", "uuid", "int", "bool", "date"}

// part is a template's literal text, or else a column.
type part struct{ text, column, format string }

// parseTemplate reads text with {column} or {column|format} in it. {{ and }} are braces.
// A column's name may be in double quotes, where "" is one of those.
func parseTemplate(template string) (parts []part, err error) {
	if template == "" {
		return nil, errors.New("it is empty")
	}
	if !utf8.ValidString(template) || strings.Contains(template, "\x00") {
		return nil, errors.New("it is not UTF-8 text")
	}
	var text strings.Builder
	endText := func() {
		if text.Len() > 0 {
			parts = append(parts, part{text: text.String()})
			text.Reset()
		}
	}
	for rest := template; rest != ""; {
		switch {
		case strings.HasPrefix(rest, "{{"), strings.HasPrefix(rest, "}}"):
			text.WriteByte(rest[0])
			rest = rest[2:]
		case rest[0] == '}':
			return nil, errors.New("a } has no {; write }} for a brace")
		case rest[0] == '{':
			endText()
			var column part
			if column, rest, err = parseColumn(rest[1:]); err != nil {
				return nil, err
			}
			parts = append(parts, column)
		default:
			text.WriteByte(rest[0])
			rest = rest[1:]
		}
	}
	endText()
	return parts, nil
}

// parseColumn reads from after a { to after its }.
func parseColumn(text string) (p part, rest string, err error) {
	var quoted strings.Builder
	for rest = strings.TrimLeft(text, " "); strings.HasPrefix(rest, `"`); {
		name, after, closed := strings.Cut(rest[1:], `"`)
		if !closed {
			return p, "", errors.New(`a " is not closed`)
		}
		if quoted.WriteString(name); strings.HasPrefix(after, `"`) {
			quoted.WriteByte('"')
		}
		rest = after
	}
	inside, rest, closed := strings.Cut(rest, "}")
	if !closed || strings.Contains(inside, "{") {
		return p, "", errors.New("a { has no }; write {{ for a brace")
	}
	bare, format, formatted := strings.Cut(inside, "|")
	bare = strings.TrimSpace(bare)
	p = part{column: quoted.String() + bare, format: strings.ToLower(strings.TrimSpace(format))}
	switch {
	case p.column == "" || quoted.Len() > 0 && bare != "":
		return p, "", errors.New("a pair of braces must hold one column's name")
	case formatted && !slices.Contains(formats, p.format):
		return p, "", fmt.Errorf("the format %q is none of %s", format, strings.Join(formats, ", "))
	}
	return p, rest, nil
}

// literal is the template that stands for text.
func literal(text string) string { return strings.NewReplacer("{", "{{", "}", "}}").Replace(text) }
