package outbox

import (
	"slices"
	"strings"
	"testing"
)

func TestTemplatesAreParsed(t *testing.T) {
	for template, want := range map[string][]part{
		"plain":             {{text: "plain"}},
		"a:{id}:{ b |HEX}":  {{text: "a:"}, {column: "id"}, {text: ":"}, {column: "b", format: "hex"}},
		"{{{id}}}":          {{text: "{"}, {column: "id"}, {text: "}"}},
		`{"a""|}"|lower} "`: {{column: `a"|}`, format: "lower"}, {text: ` "`}},
	} {
		if got, err := parseTemplate(template); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v", template, got, err)
		}
	}
	for _, template := range []string{"", "{", "}", "{}", "{a{b}", "{a}}", `{"a}`, `{""}`, `{"a"b}`, "{a|}", "{a|upper}", "\xff", "a\x00"} {
		if got, err := parseTemplate(template); err == nil {
			t.Errorf("%q was taken as %q", template, got)
		}
	}
}

// A template that parses is written out and parsed again, also between literal text.
func FuzzTemplate(f *testing.F) {
	for _, seed := range []string{"order:{id}", "{{{a}}}", `{"a""b"|hex}`, "{ a | int }}}", "{", "é{é}"} {
		f.Add(seed)
	}
	write := func(parts []part) string {
		return joined(parts, "", func(p part) string {
			if p.column == "" {
				return literal(p.text)
			}
			return `{"` + strings.ReplaceAll(p.column, `"`, `""`) + `"` + strings.TrimSuffix("|"+p.format, "|") + "}"
		})
	}
	f.Fuzz(func(t *testing.T, template string) {
		parts, err := parseTemplate(template)
		if err != nil {
			return
		}
		if again, err := parseTemplate(write(parts)); err != nil || !slices.Equal(again, parts) {
			t.Fatalf("%q is %q, and then %q, %v", template, parts, again, err)
		}
		if wrapped, err := parseTemplate(wrap("}{", []string{template}, "}{")[0]); err != nil || write(wrapped) != "}}{{"+write(parts)+"}}{{" {
			t.Fatalf("%q within braces is %q, %v", template, wrapped, err)
		}
	})
}

func TestFrameworksNamesAreMade(t *testing.T) {
	tracking := Tracking{Keys: []string{"k{id}"}, Tags: []string{"t"}}
	Laravel{Prefix: "{a}b", PrefixTags: true, Tags: []string{"é", "y"}}.Apply(&tracking)
	Symfony("pool").Apply(&tracking)
	// The digest is PHP's sha1(serialize(["{a}b:é", "{a}b:y"])).
	if got := tracking.Keys[0] + " " + tracking.Tags[0]; got != "{{a}}b:k{id}#7ddfd37f4fe25fe37072c4beee0d5b7ebffd585b@pool {{a}}b:t" {
		t.Error(got)
	}
}
