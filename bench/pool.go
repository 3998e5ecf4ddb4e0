package main

import (
	"context"
	"time"

	"github.com/corral-cache/corral/bench/internal/report"
	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/testbed"
)

// measurePool fetches 400 cold keys at once through a pool of 8, with three
// servers on a cluster. The ideal time is that of the loaders, divided by 8.
func (b *bench) measurePool() {
	const limit, rebuild = 8, 20 * time.Millisecond
	address := b.serve(testbed.Cluster(b), 3)
	caches := make([]*corral.Cache[[]byte], instances)
	for i := range caches {
		caches[i] = rawCache(b.connect(address, corral.Options{Pool: corral.Pool{Name: "origin", Limit: limit}}))
	}
	var times, ideals []float64
	var most int
	for range size(b, 5, 1) {
		var rebuilds meter
		keys, start := numbered(uniqueKey(), size(b, 400, 16)), time.Now()
		b.forEach(keys, len(keys), func(i int, key string) error {
			_, err := caches[i%instances].Fetch(context.Background(), key, func(context.Context, *corral.Item) ([]byte, error) {
				defer rebuilds.since(time.Now())
				time.Sleep(rebuild)
				return make([]byte, kilobyte), nil
			})
			return err
		})
		times = append(times, time.Since(start).Seconds())
		var busy float64
		for _, s := range rebuilds.all() {
			busy += s.seconds()
		}
		ideals, most = append(ideals, busy/limit), max(most, peak(rebuilds.all()))
	}
	table, took, ideal := b.report.Table("pool", "400 cold keys through a pool of 8"), report.Median(times), report.Median(ideals)
	table.Set("Corral", report.Column{Name: "Time", Unit: report.Seconds}, took)
	table.Set("Corral", report.Column{Name: "Ideal time", Unit: report.Seconds}, ideal)
	table.Set("Corral", report.Column{Name: "Most rebuilds at once", Unit: report.Count}, float64(most))
	b.report.Judge(report.Target{Name: "400 cold keys through a pool of 8, to the ideal time", Unit: report.Ratio, Value: took / ideal, Limit: 1.5})
}
