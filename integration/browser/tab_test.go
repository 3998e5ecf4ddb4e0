// Package browser_test checks the status page in Chromium, against real servers and clients. It is
// a module of its own, so that programs which import Corral do not depend on a browser driver.
package browser_test

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/corral-cache/corral/internal/testbed"
)

var screenshots = flag.String("screenshots", "", "directory to save screenshots in")

// chromium is the browser that all tests share.
var chromium context.Context

func TestMain(m *testing.M) {
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath("chromium"), chromedp.WSURLReadTimeout(5 * time.Minute), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
	}
	for _, name := range []string{
		"headless", "disable-gpu", "disable-dev-shm-usage", "disable-background-networking", "disable-component-update", "disable-sync",
		"no-first-run", "disable-quic", "hide-scrollbars", "disable-background-timer-throttling",
	} {
		options = append(options, chromedp.Flag(name, true))
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	defer stop()
	chromium, _ = chromedp.NewContext(ctx) //nolint:fatcontext // This runs once, and stop ends it.
	if err := chromedp.Do(chromium); err != nil {
		log.Panic(err)
	}
	m.Run()
}

// tab is a browser tab that shows a status page.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// open loads the page of a server.
func open(t *testing.T, server *testbed.Server) tab {
	return openURL(t, "http://"+server.AdminAddr())
}

// openURL loads a page. The test fails if the page throws, or breaks its content security policy.
func openURL(t *testing.T, url string) tab {
	ctx, cancel := chromedp.NewContext(chromium)
	t.Cleanup(cancel)
	ctx, cancel = context.WithTimeout(ctx, 10*time.Minute)
	t.Cleanup(cancel)
	p := tab{t, ctx}
	p.do(chromedp.EmulateViewport(1280, 900), chromedp.Navigate(url))
	evaluate[bool](p, `window.faults = [];
		for (const kind of ['error', 'unhandledrejection', 'securitypolicyviolation']) {
			addEventListener(kind, e => faults.push(String(e.error?.stack ?? e.reason?.stack ?? e.violatedDirective)));
		} true`)
	t.Cleanup(func() {
		if faults := evaluate[[]string](p, `window.faults ?? []`); len(faults) > 0 {
			t.Errorf("the page had faults: %q", faults)
		}
		if t.Failed() {
			t.Logf("the page says:\n%s", p.text("body"))
		}
	})
	return p
}

func (p tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, steps...); err != nil {
		p.t.Fatal(err)
	}
}

func evaluate[T any](p tab, format string, args ...any) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
	if err != nil {
		p.t.Fatal(err)
	}
	return value
}

// text is what a reader sees in the elements that match, with " | " between them and single spaces.
func (p tab) text(selector string) string {
	p.t.Helper()
	shown := evaluate[string](p, `[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.innerText).join(' | ')`, selector)
	return strings.Join(strings.Fields(shown), " ")
}

// await waits until the text of selector matches a pattern.
func (p tab) await(selector, pattern string) {
	p.t.Helper()
	testbed.Eventually(p.t, func() error {
		if got := p.text(selector); !regexp.MustCompile(pattern).MatchString(got) {
			time.Sleep(200 * time.Millisecond)
			return fmt.Errorf("%s says %q, want %s", selector, got, pattern)
		}
		return nil
	})
}

// awaitTrue waits until an expression holds.
func (p tab) awaitTrue(format string, args ...any) {
	p.t.Helper()
	testbed.Eventually(p.t, func() error {
		if !evaluate[bool](p, "Boolean("+format+")", args...) {
			time.Sleep(200 * time.Millisecond)
			return fmt.Errorf("false: "+format, args...)
		}
		return nil
	})
}

// press types keys into whatever has the focus.
func (p tab) press(keys string) {
	p.t.Helper()
	p.do(chromedp.KeyEvent(keys))
}

// onPhone runs check on a dark screen that is 390 px wide, after checking that nothing is cut off there.
func (p tab) onPhone(check func()) {
	p.t.Helper()
	p.do(chromedp.EmulateViewport(390, 844), colorScheme("dark"))
	// The plots take their new width when they are next drawn.
	p.awaitTrue(`[...document.querySelectorAll('body *')].every(e => e.getBoundingClientRect().right <= 390)`)
	if cut := evaluate[[]string](p, `[...document.querySelectorAll('html, section, dialog, td, dd, .notice')]
		.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.outerHTML.slice(0, 200))`); len(cut) > 0 {
		p.t.Errorf("a phone cuts off %q", cut)
	}
	check()
	p.do(chromedp.EmulateViewport(1280, 900), colorScheme("light"))
}

func colorScheme(name string) chromedp.Action[chromedp.Void] {
	return chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.Call(ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: name}},
		})
		return err
	})
}

// look checks that the page fits a phone. With -screenshots, it saves how the page looks there and on a desktop.
func (p tab) look(name string) {
	p.t.Helper()
	p.save(name)
	p.onPhone(func() { p.save(name + "-phone") })
}

func (p tab) save(name string) {
	p.t.Helper()
	if *screenshots == "" {
		return
	}
	if err := os.WriteFile(filepath.Join(*screenshots, name+".png"), succeed(chromedp.Run(p.ctx, chromedp.FullScreenshot(100))), 0o600); err != nil {
		p.t.Fatal(err)
	}
}

func succeed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
