package report_test

import (
	"math"
	"strings"
	"testing"

	"github.com/corral-cache/corral/bench/internal/report"
)

func TestATargetIsJudgedByItsFigure(t *testing.T) {
	for _, c := range []struct {
		target report.Target
		met    bool
	}{
		{report.Target{Value: 1.5, Limit: 1.5}, true},
		{report.Target{Value: 1.51, Limit: 1.5, Met: true}, false},
		{report.Target{Value: 0.6, Limit: 0.6, AtLeast: true}, true},
		{report.Target{Value: 0.59, Limit: 0.6, AtLeast: true}, false},
	} {
		var r report.Report
		r.Judge(c.target)
		if r.Targets[0].Met != c.met || strings.Contains(r.Markdown(), "missed") == c.met {
			t.Errorf("%+v was judged:\n%s", c.target, r.Markdown())
		}
	}
}

func TestFiguresKeepThreeDigitsInTheirUnit(t *testing.T) {
	for want, got := range map[string]string{
		"62.9 ns":   report.Seconds.Format(62.94e-9),
		"1 ms":      report.Seconds.Format(999.7e-6),
		"4.95 s":    report.Seconds.Format(4.951),
		"140,986/s": report.PerSecond.Format(140_986.2),
		"0.335×":    report.Ratio.Format(0.3351),
		"–":         report.Bytes.Format(math.NaN()),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestPercentilesAreSamples(t *testing.T) {
	samples := []float64{4, 1, 3, 2, 100}
	if median, p99 := report.Median(samples), report.Percentile(samples, 0.99); median != 3 || p99 != 100 {
		t.Errorf("the median is %v and p99 %v", median, p99)
	}
}

func TestSpliceRewritesTablesAndRefusesAPartialRun(t *testing.T) {
	var r report.Report
	r.Table("hits", "Hits").Set("GET", report.Column{Name: "Time", Unit: report.Seconds}, 2)
	page, err := r.Splice("Before\n<!-- bench:hits -->\nold\n<!-- /bench -->\nAfter\n")
	if want := "Before\n<!-- bench:hits -->\n| | Time |\n|---|--:|\n| GET | 2 s |\n<!-- /bench -->\nAfter\n"; err != nil || page != want {
		t.Errorf("got %q, %v", page, err)
	}
	if _, err := r.Splice("<!-- bench:pool --><!-- /bench -->"); err == nil || !strings.Contains(err.Error(), "pool") {
		t.Errorf("a page with a table that was not measured gave %v", err)
	}
}
