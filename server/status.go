package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/version"
	"github.com/corral-cache/corral/server/internal/access"
	"github.com/corral-cache/corral/server/internal/overview"
)

const shownRows = 12

// pageStatus is what the status page draws. It is not API.
type pageStatus struct {
	Version  string   `json:"version"`
	UptimeMs int64    `json:"uptime_ms"`
	Ready    bool     `json:"ready"`
	Degraded []string `json:"degraded"` // Or why the server is not ready.
	overview.Sum
	LeaseCount    int           `json:"lease_count"`
	Headline      pageFinding   `json:"headline"`
	Findings      []pageFinding `json:"findings"`
	FindingsAgeMs int64         `json:"findings_age_ms"`
}

type pageFinding struct {
	*corralv1.Finding
	Severity string `json:"severity"`
}

func forPage(finding *corralv1.Finding) pageFinding {
	return pageFinding{finding, strings.ToLower(strings.TrimPrefix(finding.Severity.String(), "SEVERITY_"))}
}

func (s *Server) status(ctx context.Context, rights access.Rights) pageStatus {
	show := func(namespace string) bool { return rights.Allows(access.Admin, namespace) }
	v := s.board.view(ctx, false, show)
	page := pageStatus{
		Version:       version.String(),
		UptimeMs:      time.Since(s.started).Milliseconds(),
		Sum:           v.Sum,
		LeaseCount:    len(v.Leases),
		Headline:      forPage(overview.Headline(v.findings)),
		FindingsAgeMs: v.findingsAge.Milliseconds(),
	}
	page.HotKeys, page.Leases = v.HotKeys[:min(len(v.HotKeys), shownRows)], v.Leases[:min(len(v.Leases), shownRows)]
	page.Ready, page.Degraded = s.condition(ctx, slices.DeleteFunc(s.recorder.Namespaces(), func(namespace string) bool { return !show(namespace) }))
	for _, finding := range v.findings {
		page.Findings = append(page.Findings, forPage(finding))
	}
	return page
}

// pageKey is what the status page shows of one key.
type pageKey struct {
	Namespace string `json:"namespace"`
	Key       string `json:"key"`
	// Record is as "corral inspect --json" prints it. Counts is nil if no server tracks the key.
	Record json.RawMessage  `json:"record"`
	Counts *corralv1.HotKey `json:"counts"`
}

// serveKey answers for the key that the query names.
func (s *Server) serveKey(w http.ResponseWriter, r *http.Request, rights access.Rights) {
	key := r.URL.Query().Get("key")
	if len(key) > maxName || !utf8.ValidString(key) {
		// Clients store such a key under its digest.
		key = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(key)))
	}
	namespace, err := namespaceOf(strings.TrimSpace(r.URL.Query().Get("namespace")))
	if err := cmp.Or(err, checkName("key", key)); err != nil {
		http.Error(w, status.Convert(err).Message(), http.StatusBadRequest)
		return
	}
	if !rights.Allows(access.Admin, namespace) {
		http.Error(w, `the token lacks the right "admin" in namespace `+namespace, http.StatusForbidden)
		return
	}
	page := pageKey{Namespace: namespace, Key: key}
	record, err := s.inspect(r.Context(), namespace, key)
	if err == nil {
		page.Record, err = protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(record)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	keys := s.board.view(r.Context(), false, func(of string) bool { return of == namespace }).HotKeys
	if i := slices.IndexFunc(keys, func(row *corralv1.HotKey) bool { return row.Key == key }); i >= 0 {
		page.Counts = keys[i]
	}
	writeJSON(w, page)
}

func writeJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // The viewer has gone.
}
