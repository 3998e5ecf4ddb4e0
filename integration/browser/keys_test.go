package browser_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/testbed"
)

// row selects the row of a hot key whose name needs no escaping.
func row(key string) string { return fmt.Sprintf(`#hot-keys tr[data-id$="key=%s"]`, key) }

func TestKeysOfEveryServerAreRankedByTheOriginsTime(t *testing.T) {
	url := soundValkey(t).URL()
	asked, other := testbed.Serve(t, "--valkey", url), testbed.Serve(t, "--valkey", url)
	_, took := stampede(t, asked, "home", "corral_waiters", 29)
	c := connect(t, other, corral.Options{})
	var loads sync.WaitGroup
	loads.Go(func() {
		succeed(c.cache.Fetch(t.Context(), "report", func(ctx context.Context, item *corral.Item) (string, error) {
			item.DoNotStore()
			return taking(took+6*time.Second)(ctx, item)
		}))
		succeed(c.cache.Fetch(t.Context(), "report", taking(0)))
	})
	if _, err := c.cache.Fetch(t.Context(), "prices", func(context.Context, *corral.Item) (string, error) {
		time.Sleep(took + 3*time.Second)
		return "", errors.New("the database is down")
	}); err == nil {
		t.Fatal("the rebuild did not fail")
	}
	loads.Wait()

	p := open(t, asked)
	p.await("#hot-keys a", `^report \| prices \| home$`)
	p.await(row("report")+" .why", `50% uncacheable`)
	p.await(row("prices"), `1 failed`)
	p.await(row("home")+" td", `^home shop \| [\d.]+ m?s \| ~[\d.]+ (m?s|min) \| 100% absent \| 1 \| 29 \| 0 \| 0$`)
	p.await("#about", `^counting 2 servers`)
	p.await("#servers tbody tr", fmt.Sprintf(`:%d serves this page reporting .* \| .*:%d reporting`, asked.PID(), other.PID()))
	p.do(chromedp.Click(chromedp.CSS(row("prices") + " .why")))
	p.await("#key", `^prices shop .*Last failure the database is down .*Rebuilds 1; 1 failed`)
	p.press(kb.Escape)

	other.Kill()
	p.await("#servers tbody tr:last-child", `silent .* (Not counted|figures that are \d+ s old)`)
	p.await("#about .warning", `1 of 2 servers|figures up to \d+ s old`)
	p.look("servers")
}

func TestARebuildThatOutlivesItsServerIsNotDenied(t *testing.T) {
	server := testbed.Serve(t, "--valkey", soundValkey(t).URL())
	c := connect(t, server, corral.Options{})
	succeed(c.cache.Fetch(t.Context(), "report", func(context.Context, *corral.Item) (string, error) {
		server.Terminate()
		server.Restart()
		server.AwaitReady()
		return "value", nil
	}))
	p := open(t, server)
	p.await(row("report")+" .why", `^unknown$`)
}

func TestAKeySaysWhoInvalidatedItAndOpensFromTheKeyboard(t *testing.T) {
	server := testbed.Serve(t, "--valkey", soundValkey(t).URL())
	web, importer := connect(t, server, corral.Options{Name: "web-1"}), connect(t, server, corral.Options{Name: "importer"})
	for _, what := range []corral.Invalidation{{Tags: []string{"products"}}, {Tags: []string{"products"}}, {Keys: []string{"home"}}, {Tags: []string{"products"}, Soft: true}} {
		succeed(web.cache.Fetch(t.Context(), "home", taking(10*time.Millisecond, "products")))
		succeed(importer.Invalidate(t.Context(), what))
	}

	p := open(t, server)
	p.await(row("home")+" .share", `^50% tag products invalidated by importer \| 25% `)
	p.await(row("home")+" .share", `25% key invalidated by importer`)
	p.do(chromedp.Focus(chromedp.CSS("#look-up button")))
	p.press(kb.Tab + kb.Enter)
	p.await("#key", `Ended by a soft invalidation of tag products from importer, .* ago .*Tags products Written by web-1 .*Holder none`)
	p.look("key")
	web.lease(t, "home", "")
	p.await("#key", `Holder web-1, for`)
	p.press(kb.Escape)
	p.awaitTrue(`document.activeElement.innerText === 'home' && location.hash === ''`)

	// No caller has asked for these keys, so they have no row.
	for _, key := range []string{"a&b=c #d+%2F", strings.Repeat("x", 1100)} {
		if err := web.cache.Put(t.Context(), key, "value"); err != nil {
			t.Fatal(err)
		}
		p.lookUp(" shop ", key)
		p.await("#key", `^`+regexp.QuoteMeta(key)+` shop .*Freshness fresh for .*written without a lease`)
		p.press(kb.Escape)
	}
	p.lookUp("", "home")
	p.await("#key", `Nothing is known of this key in namespace default.* invalidated`)
	evaluate[bool](p, `history.back(), true`)
	p.await("#key", `^$`)
	p.lookUp("no such", "home")
	p.await("#key-age", `(?i)namespace`)
}

func (p tab) lookUp(namespace, key string) {
	p.t.Helper()
	p.awaitTrue(`location.hash === ''`)
	evaluate[bool](p, `(({ namespace, key }) => (namespace.value = %q, key.value = %q, key.focus(), true))(document.forms['look-up'].elements)`, namespace, key)
	p.press(kb.Enter)
}

func TestKeysStayTextAndCanBeToldApartOnAPhone(t *testing.T) {
	server := testbed.Serve(t)
	const markup = `<script>document.title="run"</script><img src=x>`
	c := connect(t, server, corral.Options{Name: "<b>web</b>"})
	long := strings.Repeat("catalog:filter:", 30)
	keys := []string{markup, long + "1", long + "2", long + "red" + long, long + "tan" + long, "user", "user ", "us\u200ber", "\u202eresu"}
	for _, key := range keys {
		succeed(c.cache.Fetch(t.Context(), key, taking(0, "<i>"+long)))
	}
	succeed(c.Invalidate(t.Context(), corral.Invalidation{Tags: []string{"<i>" + long}}))
	c.lease(t, markup, "<b>db</b>")

	p := open(t, server)
	p.await("#leases tbody td", `^`+regexp.QuoteMeta(markup)+` shop \| <b>web</b> \| <b>db</b>`)
	p.await("#pools tbody", `^<b>db</b> shop 1 of 8$`)
	p.await("#hot-keys tbody tr:first-child", `running .* tag <i>catalog`)
	p.look("names")
	p.onPhone(func() {
		shown := strings.Split(p.text("#hot-keys a"), " | ")
		if slices.Sort(shown); len(slices.Compact(shown)) != len(keys) || slices.ContainsFunc(shown, func(key string) bool { return len(key) > 150 }) {
			t.Errorf("the page shows %d keys as %q", len(keys), shown)
		}
		p.await("#hot-keys a", `us\\u\{200b\}er`)
	})
	p.do(chromedp.Click(chromedp.CSS("#leases a")))
	p.await("#key", `^`+regexp.QuoteMeta(markup)+` .*Holder <b>web</b>`)
	p.look("names-key")
	if n := evaluate[int](p, `document.querySelectorAll('body :is(script, img, b, i)').length +
		performance.getEntriesByType('resource').filter(e => new URL(e.name).host !== location.host).length`); n != 0 {
		t.Errorf("%d elements or requests came from users' text", n)
	}
}

// With -screenshots, this test makes the picture for the docs.
func TestADrillFillsThePlots(t *testing.T) {
	url := soundValkey(t).URL()
	first, second := testbed.Serve(t, "--valkey", url), testbed.Serve(t, "--valkey", url)
	p := open(t, first)
	p.await("#traffic figcaption", `^No request has reached a server in the last`)
	p.await("#waits figcaption", `^No caller has waited`)
	p.await("#hot-keys", `^No server has counted a key`)
	p.await("#leases", `^No rebuild is under way\.$`)
	p.await("#state, #headline", `^ready$`)
	p.look("idle")

	duration, seconds := "5s", 2
	if *screenshots != "" {
		duration, seconds = "30s", 24
	}
	drill := exec.CommandContext(t.Context(), testbed.CorralBinary(t), "drill", "--addr", first.Addr()+","+second.Addr(),
		"--duration", duration, "--callers", "100", "--keys", "300", "--pause", "500ms", "--pool-limit", "8", "--rebuild-time", "500ms")
	if err := drill.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = drill.Wait() }) // The test's end kills it.
	p.awaitTrue(`document.querySelector('#waits path.first').getAttribute('d').split(/[ML]/).length > %d`, seconds)
	p.await("figcaption", `^\|?$`)
	p.await("#pools tbody", `^origin drill-\w+ \d of 8$`)
	p.await("#state", `^ready$`)
	p.look("status-page")
}
