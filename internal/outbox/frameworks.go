package outbox

import (
	"crypto/sha1" //nolint:gosec // Laravel's keys have it; it guards nothing.
	"fmt"
	"regexp"
	"strings"
)

// Laravel is how the Laravel driver names entries. It follows Keys.php in the PHP client.
type Laravel struct {
	// Prefix and PrefixTags are the store's settings.
	Prefix     string
	PrefixTags bool
	// Tags are those of Cache::tags() under which the keys are stored, in order.
	Tags []string
}

var endsOpen = regexp.MustCompile(`[A-Za-z0-9]$`)

// Apply turns templates of the application's names into templates of Corral's.
func (l Laravel) Apply(t *Tracking) {
	prefix, tagPrefix, suffix := l.Prefix, "", ""
	if endsOpen.MatchString(prefix) {
		prefix += ":"
	}
	if l.PrefixTags {
		tagPrefix = prefix
	}
	if len(l.Tags) > 0 {
		var serialized strings.Builder
		for i, tag := range l.Tags {
			fmt.Fprintf(&serialized, `i:%d;s:%d:"%s";`, i, len(tagPrefix+tag), tagPrefix+tag)
		}
		suffix = fmt.Sprintf("#%x", sha1.Sum(fmt.Appendf(nil, "a:%d:{%s}", len(l.Tags), &serialized))) //nolint:gosec // As above.
	}
	t.Keys, t.Tags = wrap(prefix, t.Keys, suffix), wrap(tagPrefix, t.Tags, "")
}

// Symfony is the namespace of a Symfony pool, which ends its keys. It follows CorralCache.php.
type Symfony string

// Apply turns templates of the application's names into templates of Corral's.
func (s Symfony) Apply(t *Tracking) {
	if s != "" {
		t.Keys = wrap("", t.Keys, "@"+string(s))
	}
}

func wrap(prefix string, templates []string, suffix string) (wrapped []string) {
	for _, template := range templates {
		wrapped = append(wrapped, literal(prefix)+template+literal(suffix))
	}
	return wrapped
}
