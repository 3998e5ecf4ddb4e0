package outbox_test

import "testing"

func TestEachKindOfRowIsApplied(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		must(t, a.outbox.Run(t.Context(), a.outbox.Install()))
		a.Must(`INSERT INTO corral_outbox (namespace, kind, name) VALUES
			('default', 'key', 'k'), ('default', 'key', 'K'), ('default', 'key', 'k '), (NULL, 'tag', 't'), ('', 'tag', 'é😀'), ('Shop', 'all', NULL)`)
		a.Must(`INSERT INTO corral_outbox (kind, name, soft, settle_ms) VALUES ('key', 's', true, 0), ('tag', 'r', NULL, 1500), ('key', 'n', false, NULL)`)
		a.expect("k", "K", "k ", "#t", "#é😀", "Shop/*", "s soft", "#r settle 1500", "n")
	})
}
