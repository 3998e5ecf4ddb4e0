package server_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

func TestTheStatusPageDrawsInChromiumAndKeepsKeysAsText(t *testing.T) {
	r := guardedRig(t)
	const key = `<script>document.title="run"</script><img src=x>`
	for range 2 {
		succeed(r.AcquireLease(bearing(t.Context(), "root"), &corralv1.AcquireLeaseRequest{
			Key: key, Pool: "<b>db</b>", PoolLimit: 2, LeaseTtlMs: 600_000, WaitMs: new(uint64(300)),
		}))
	}

	options := []chromedp.ExecAllocatorOption{chromedp.ExecPath(succeed(exec.LookPath("chromium"))), chromedp.WSURLReadTimeout(2 * time.Minute)}
	for _, flag := range []string{
		"headless", "disable-gpu", "disable-dev-shm-usage", "disable-background-networking", "disable-component-update", "disable-sync", "no-first-run", "disable-quic",
	} {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(options, chromedp.Flag("no-sandbox", os.Geteuid() == 0))...)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()

	type drawn struct {
		Title, State, HotKey, Lease, Pool, Findings string
		Injected, Foreign                           int
	}
	err := chromedp.Do(ctx,
		chromedp.Navigate(strings.Replace(r.page, "//", "//me:root@", 1)),
		chromedp.WaitReady(chromedp.CSS(`#traffic path.first[d*="L"]`)),
		chromedp.WaitReady(chromedp.CSS(`#waits path.dots[d^="M"]`)),
	)
	if err != nil {
		t.Fatal(err)
	}
	page, err := chromedp.Run(ctx, chromedp.Evaluate[drawn](`(text => ({
			Title: document.title, State: text('#state'), HotKey: text('#hot-keys td'), Lease: text('#leases td'),
			Pool: text('#pools'), Findings: text('#findings'),
			Injected: document.querySelectorAll('main script, main img, main b').length,
			Foreign: performance.getEntriesByType('resource').filter(e => new URL(e.name).host !== location.host).length,
		}))(selector => document.querySelector(selector).textContent)`))
	if err != nil {
		t.Fatal(err)
	}
	if page.Title != "Corral" || page.State != "ready" || page.HotKey != key || page.Lease != key || page.Pool != "<b>db</b>default1 of 2" ||
		!strings.Contains(page.Findings, "embedded store") || page.Injected != 0 || page.Foreign != 0 {
		t.Errorf("got %+v", page)
	}
}
