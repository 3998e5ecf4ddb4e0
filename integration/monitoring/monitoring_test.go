//go:build slow

// Package monitoring_test runs the queries of the Grafana dashboard and of the alert rules
// in a real Prometheus, which scrapes real servers under load.
package monitoring_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/corral-cache/corral/clients/go/corral"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/testbed"
)

func TestTheDashboardAndTheAlertsFitTheMetricsUnderEachKindOfScrape(t *testing.T) {
	database := testbed.SharedDatabase(t, testbed.Postgres)
	database.Outbox("install")
	flags := []string{"--valkey", testbed.Standalone(t).URL(), "--outbox", database.URL()}
	servers := []*testbed.Server{testbed.Serve(t, flags...), testbed.Serve(t, flags...)}
	keepBusy(t, servers, "shop", nil)
	keepBusy(t, servers, "blog", errors.New("no database"))

	pod := map[string]string{"namespace": "production", "pod": "corral-1"}
	for name, p := range map[string]prometheus{
		"plain":                   scrape(t, servers, nil, false),
		"Kubernetes":              scrape(t, servers, pod, false),
		"Kubernetes honor_labels": scrape(t, servers, pod, true),
	} {
		t.Run(name, func(t *testing.T) {
			p.await(t, `count(rate(corral_outcomes_total{outcome="granted"}[1m]) > 0) == 4`)
			checkDashboard(t, p)
			checkAlerts(t, p)
		})
	}
}

// keepBusy makes hits, waits, rebuilds, invalidations and a bad call in a namespace, until the test ends.
// Its loads end with failure.
func keepBusy(t *testing.T, servers []*testbed.Server, namespace string, failure error) {
	client := succeed(corral.Connect(servers[0].Addr()+","+servers[1].Addr(), corral.Options{Namespace: namespace}))
	cache := corral.NewCache[string](client, corral.Policy{TTL: time.Minute}, corral.WithPool(corral.Pool{Name: "db", Limit: 4}))
	load := func(_ context.Context, item *corral.Item) (string, error) {
		item.Tag("all")
		time.Sleep(100 * time.Millisecond)
		return "value", failure
	}
	var busy sync.WaitGroup
	busy.Go(func() {
		// Errors are part of the load. The queries show whether it had its effect.
		for ctx, round := t.Context(), 0; ctx.Err() == nil; round++ {
			var callers sync.WaitGroup
			for range 3 {
				callers.Go(func() { _, _ = cache.Fetch(ctx, fmt.Sprint(round), load) })
			}
			callers.Wait()
			_, _ = cache.Get(ctx, fmt.Sprint(round))
			_ = client.InvalidateTags(ctx, "all")
			_, _ = corralv1.NewCacheServiceClient(client.Conn()).Put(ctx, &corralv1.PutRequest{})
			time.Sleep(100 * time.Millisecond)
		}
	})
	t.Cleanup(func() {
		busy.Wait()
		_ = client.Close()
	})
}

type dashboard struct {
	Templating struct {
		List []struct{ Name, Query, Regex, AllValue string }
	}
	Panels []struct {
		Title, Type string
		Targets     []struct{ Expr, LegendFormat string }
	}
}

// variables evaluates the dashboard's variables as Grafana would. It returns the label of
// Corral's namespace, and what "All" namespaces stands for.
func (d *dashboard) variables(t *testing.T, p prometheus) (label, all string) {
	for _, variable := range d.Templating.List {
		switch variable.Name {
		case "label":
			samples := p.await(t, strings.TrimPrefix(variable.Query, "query_result"))
			if len(samples) != 1 {
				t.Fatalf("the variable label has the values %v", samples)
			}
			line := fmt.Sprintf("{label=%q} 1", samples[0].Metric["label"])
			label = regexp.MustCompile(strings.Trim(variable.Regex, "/")).FindStringSubmatch(line)[1]
		case "namespace":
			asked := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(strings.ReplaceAll(variable.Query, "$label", label))
			if got := values(p.await(t, asked[1]), asked[2]); got != "blog default shop" {
				t.Errorf("the dashboard offers the namespaces %q", got)
			}
			all = variable.AllValue
		}
	}
	return label, all
}

func checkDashboard(t *testing.T, p prometheus) {
	var d dashboard
	if err := json.Unmarshal(succeed(os.ReadFile("../../deploy/grafana.json")), &d); err != nil {
		t.Fatal(err)
	}
	label, all := d.variables(t, p)
	expand := func(text, namespace string) string {
		return strings.NewReplacer("$label", label, "$namespace", namespace, "$__rate_interval", "1m").Replace(text)
	}
	for _, panel := range d.Panels {
		if (len(panel.Targets) == 0) != (panel.Type == "row") {
			t.Errorf("%s has %d queries", panel.Title, len(panel.Targets))
		}
		for _, target := range panel.Targets {
			checkNames(t, p, expand(target.Expr, all))
			p.await(t, expand(target.Expr, "shop"))
			if strings.Contains(target.Expr, "$namespace") && len(p.query(t, expand(target.Expr, "production"))) > 0 {
				t.Errorf("%s has figures for a namespace that Corral does not have", panel.Title)
			}
			samples := p.await(t, expand(target.Expr, all))
			var legends []string
			for _, sample := range samples {
				legends = append(legends, regexp.MustCompile(`{{\w+}}`).ReplaceAllStringFunc(expand(target.LegendFormat, all), func(name string) string {
					value := sample.Metric[strings.Trim(name, "{}")]
					if value == "" {
						t.Errorf("%s: the legend names %s, which %v lacks", panel.Title, name, sample.Metric)
					}
					return value
				}))
			}
			if slices.Sort(legends); len(slices.Compact(legends)) != len(samples) {
				t.Errorf("%s: the legend does not tell these apart: %v", panel.Title, samples)
			}
		}
	}
}

func checkAlerts(t *testing.T, p prometheus) {
	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	if err := yaml.Unmarshal(succeed(os.ReadFile("../../deploy/alerts.yml")), &file); err != nil {
		t.Fatal(err)
	}
	rules := map[string]string{}
	for _, rule := range file.Groups[0].Rules {
		rules[rule.Alert] = rule.Expr
		checkNames(t, p, rule.Expr)
	}
	failing := p.await(t, rules["CorralRebuildsFail"])
	if len(failing) != 1 || (failing[0].Metric["exported_namespace"] != "blog" && failing[0].Metric["namespace"] != "blog") {
		t.Errorf("rebuilds fail in blog alone, but the alert is for %v", failing)
	}
	if down := p.query(t, rules["CorralDown"]); len(down) > 0 {
		t.Errorf("both servers are ready, but CorralDown has %v", down)
	}
}

var (
	selector = regexp.MustCompile(`(corral_\w+)(?:\{([^}]*)\})?`)
	matcher  = regexp.MustCompile(`(\w+)(=~|=|!~|!=)"([^"]*)"`)
	// These servers have no TLS and lose no shard. The server's own tests look for these metrics.
	absent = []string{"corral_certificate_expiry_timestamp_seconds", "corral_shard_away"}
)

// checkNames checks that the servers expose each metric that an expression names, with each
// label and value that it selects. A sum or a threshold could hide a misspelt one.
func checkNames(t *testing.T, p prometheus, expression string) {
	for _, found := range selector.FindAllStringSubmatch(expression, -1) {
		if slices.Contains(absent, found[1]) {
			continue
		}
		p.await(t, found[1])
		for _, match := range matcher.FindAllStringSubmatch(found[2], -1) {
			wanted := strings.Split(match[3], "|")
			if match[1] == "code" { // A code has no series until a call ends with it.
				wanted = []string{".+"}
			}
			for _, value := range wanted {
				p.await(t, fmt.Sprintf("%s{%s=~%q}", found[1], match[1], value))
			}
		}
	}
}

// values lists the values that a label has.
func values(samples []sample, label string) string {
	var all []string
	for _, sample := range samples {
		all = append(all, sample.Metric[label])
	}
	slices.Sort(all)
	return strings.Join(slices.Compact(all), " ")
}
