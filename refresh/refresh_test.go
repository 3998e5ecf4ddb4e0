package refresh_test

import (
	"math"
	"testing"

	"github.com/corral-cache/corral/refresh"
)

func TestPeriodsFollowOneAnother(t *testing.T) {
	life := refresh.NewLifetime(100, 10, 20, 30)
	for now, want := range map[int64]refresh.Period{
		50: refresh.Fresh, 109: refresh.Fresh, 110: refresh.Stale, 129: refresh.Stale,
		130: refresh.StaleIfError, 159: refresh.StaleIfError, 160: refresh.Gone,
	} {
		if got := life.Period(now); got != want {
			t.Errorf("at %d: period %d, want %d", now, got, want)
		}
	}
	if fresh, stale, onError := life.Left(115); fresh != 0 || stale != 15 || onError != 30 {
		t.Errorf("left at 115: %d, %d, %d", fresh, stale, onError)
	}
	if got := life.CutShort(104); got != refresh.NewLifetime(100, 4, 20, 30) || life.CutShort(200) != life {
		t.Errorf("cut short: %v", got)
	}
	if got := life.Softened(104); got != refresh.NewLifetime(100, 4, 26, 30) {
		t.Errorf("softened: %v", got)
	}
}

func TestJitterOnlyShortens(t *testing.T) {
	almostOne := math.Nextafter(1, 0)
	for _, c := range []struct {
		ttl          uint64
		jitter, draw float64
		want         uint64
	}{{1000, 0.1, 0, 1000}, {1000, 0.1, 0.5, 950}, {1000, 0.1, almostOne, 901}, {1000, 0, 0.9, 1000}, {1, 1, almostOne, 1}} {
		if got := refresh.Jitter(c.ttl, c.jitter, c.draw); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestEarlyRefreshIsExponentialInTheTimeLeft(t *testing.T) {
	const draws = 10_000
	for _, c := range []struct {
		freshFor, rebuild uint64
		beta, want        float64
	}{{100, 100, 1, 1 / math.E}, {400, 100, 2, math.Exp(-2)}, {60_000, 100, 1, 0}, {0, 100, 0, 0}, {1, 0, 1, 0}} {
		due := 0.0
		for i := range draws {
			if refresh.Due(c.freshFor, c.rebuild, c.beta, float64(i)/draws) {
				due++
			}
		}
		if math.Abs(due/draws-c.want) > 0.001 {
			t.Errorf("%+v: due in %v of draws", c, due/draws)
		}
	}
}

func TestBackoffDoublesToTenSeconds(t *testing.T) {
	for failures, want := range map[uint32]int64{1: 0, 2: 100, 3: 200, 8: 6400, 9: 10_000, math.MaxUint32: 10_000} {
		if got := refresh.Backoff(failures); got != want {
			t.Errorf("after %d failures: %d ms", failures, got)
		}
	}
}
