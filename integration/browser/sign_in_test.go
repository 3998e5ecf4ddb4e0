package browser_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/testbed"
)

func TestOneCanSignInAgainWithAnotherToken(t *testing.T) {
	file := filepath.Join(t.TempDir(), "tokens")
	setTokens := func(lines string) {
		if err := os.WriteFile(file+".new", []byte("web write shop\n"+lines), 0o600); err != nil || os.Rename(file+".new", file) != nil {
			t.Fatalf("cannot replace the token file: %v", err)
		}
	}
	setTokens("first admin shop\nsecond admin *\n")
	server := testbed.Serve(t, "--token-file", file)
	succeed(connect(t, server, corral.Options{Token: "web"}).cache.Fetch(t.Context(), "home", taking(0)))

	p := open(t, server)
	p.await("#sign-in", `^Sign in This page shows keys`)
	p.press("web" + kb.Enter)
	p.await("#sign-in-error", `lacks the right "admin"`)
	p.look("sign-in")
	p.press(" first " + kb.Enter)
	p.await("#hot-keys a", `^home$`)
	p.lookUp("blog", "home")
	p.await("#key-age", `admin`)
	p.await("#state", `^ready$`)

	setTokens("second admin *\n")
	p.await("#sign-in-error", `has been revoked`)
	p.await("main, dialog", `^$`)
	evaluate[bool](p, `performance.clearResourceTimings(), true`)
	time.Sleep(2500 * time.Millisecond)
	if asked := evaluate[int](p, `performance.getEntriesByType('resource').length`); asked > 0 {
		t.Errorf("the page asked %d more times with no token", asked)
	}
	p.press("second" + kb.Enter)
	p.await("#hot-keys a", `^home$`)

	p.do(chromedp.Reload())
	p.await("#hot-keys a", `^home$`)
	p.do(chromedp.Click(chromedp.CSS("#sign-out")))
	p.await("#state", `^signed out$`)
	p.do(chromedp.Reload())
	p.await("#state, main", `^signed out$`)
}

func TestATokenStillWorksAsAPassword(t *testing.T) {
	server := testbed.Serve(t, "--token", "a+b/c=")
	p := openURL(t, "http://me:a+b%2Fc=@"+server.AdminAddr())
	p.await("#state", `^ready$`)
	p.lookUp("", "home")
	p.await("#key", `Nothing is known`)
	p.press(kb.Escape)
	p.awaitTrue(`location.hash === ''`)

	// A program may wait to be asked for it.
	response, err := http.Get("http://" + server.AdminAddr() + "/status.json")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if challenge := response.Header.Get("WWW-Authenticate"); !strings.HasPrefix(challenge, "Basic ") {
		t.Errorf("the challenge is %q", challenge)
	}
}
