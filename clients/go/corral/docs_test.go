package corral_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestEveryExampleInTheManualIsOneThatRuns(t *testing.T) {
	t.Parallel()
	words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	manual, err := os.ReadFile("../../../docs/go-client.md")
	must(t, err)
	readme, err := os.ReadFile("../../../README.md")
	must(t, err)
	parts, err := os.ReadFile("../../../docs/parts.md")
	must(t, err)
	examples, err := os.ReadFile("example_test.go")
	must(t, err)
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(string(manual)+string(readme)+string(parts), -1)
	equal(t, "the manual has examples", len(blocks) > 0, true)
	for _, block := range blocks {
		if !strings.Contains(words(string(examples)), words(block[1])) {
			t.Errorf("not in example_test.go:\n%s", block[1])
		}
	}
}
