package server

import (
	"embed"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/corral-cache/corral/server/internal/access"
)

//go:embed page
var pageFiles embed.FS

// pagePolicy lets the page load only its own files, and never turn a string into markup.
const pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " +
	"frame-ancestors 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"

// Audience is who may see the status page of a server that has no tokens.
type Audience int

// The audiences.
const (
	// Loopback is whoever names the host by address or as localhost, which a web
	// site that rebinds its own name to 127.0.0.1 cannot do.
	Loopback Audience = iota
	Anyone
	Nobody
)

// AdminHandler serves the admin port.
func (s *Server) AdminHandler(audience Audience) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		ready, causes := s.condition(r.Context(), s.recorder.Namespaces())
		if !ready {
			http.Error(w, "not ready: "+causes[0], http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, strings.Join(append([]string{"ok"}, causes...), "\ndegraded: "))
	})
	mux.Handle("GET /metrics", buffered(promhttp.HandlerFor(s.recorder.Registry, promhttp.HandlerOpts{MaxRequestsInFlight: 16})))

	page, _ := fs.Sub(pageFiles, "page") // The name is valid.
	files := http.FileServerFS(page)
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", pagePolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		// The page's files hold no data, and it needs them to ask for a token.
		if s.options.Tokens != nil && !strings.HasSuffix(r.URL.Path, ".json") {
			files.ServeHTTP(w, r)
			return
		}
		rights := s.admitViewer(w, r, audience)
		if rights == nil {
			return
		}
		switch r.URL.Path {
		case "/status.json":
			writeJSON(w, s.status(r.Context(), rights))
		case "/key.json":
			s.serveKey(w, r, rights)
		default:
			files.ServeHTTP(w, r)
		}
	})
	return mux
}

// admitViewer returns what the viewer may see, or answers why not and returns nil.
// The token is a bearer token, or the password of basic authentication.
func (s *Server) admitViewer(w http.ResponseWriter, r *http.Request, audience Audience) access.Rights {
	if s.options.Tokens == nil {
		if audience == Anyone || (audience == Loopback && cannotBeRebound(r.Host)) {
			return access.Everything()
		}
		http.Error(w, "the status page shows keys: start the server with --token or --token-file, or reach a loopback admin port as localhost", http.StatusForbidden)
		return nil
	}
	_, token, _ := r.BasicAuth()
	if scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "bearer") {
		token = bearer
	}
	switch rights := s.rightsOf(token); {
	case rights == nil:
		challenge := `Basic realm="Corral: any user name, and a token as the password"`
		if r.Header.Get("X-Requested-With") != "" {
			// The page has a form of its own. Basic would open the browser's prompt over it.
			challenge = `Bearer realm="Corral"`
		}
		w.Header().Set("WWW-Authenticate", challenge)
		http.Error(w, "the status page needs a token: as a bearer token, or as the password with any user name", http.StatusUnauthorized)
	case !rights.AllowsSomewhere(access.Admin):
		http.Error(w, `the token lacks the right "admin"`, http.StatusForbidden)
	default:
		return rights
	}
	return nil
}

func cannotBeRebound(host string) bool {
	if bare, _, err := net.SplitHostPort(host); err == nil {
		host = bare
	}
	_, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return err == nil || strings.EqualFold(host, "localhost")
}
