package main

import (
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral-cache/corral/bench/internal/report"
)

// crowd is the number of callers in a measurement of throughput.
const crowd = 64

// operation is something that callers do again and again.
type operation struct {
	name    string
	callers int
	// do is given the caller's number.
	do func(caller int) error
}

// repeat runs the operation for about that long, and returns how often it was done and in what time.
func (b *bench) repeat(op operation, length time.Duration) (count float64, took time.Duration) {
	var stop atomic.Bool
	var done atomic.Int64
	var callers errgroup.Group
	start := time.Now()
	time.AfterFunc(length, func() { stop.Store(true) })
	for caller := range op.callers {
		callers.Go(func() (err error) {
			var mine int64
			for ; err == nil && (mine == 0 || !stop.Load()); mine++ {
				err = op.do(caller)
			}
			done.Add(mine)
			return err
		})
	}
	if err := callers.Wait(); err != nil {
		b.Fatalf("%s: %v", op.name, err)
	}
	return float64(done.Load()), time.Since(start)
}

// timeEach gives the operations turns, and returns for each the median over its
// turns of the elapsed seconds divided by the operations done.
func (b *bench) timeEach(operations ...operation) map[string]float64 {
	turn := size(b, 60*time.Millisecond, time.Millisecond)
	for _, op := range operations {
		b.repeat(op, turn)
	}
	samples := map[string][]float64{}
	for op := range interleaved(size(b, 15, 1), operations) {
		count, took := b.repeat(op, turn)
		samples[op.name] = append(samples[op.name], took.Seconds()/count)
	}
	medians := map[string]float64{}
	for name, times := range samples {
		medians[name] = report.Median(times)
	}
	return medians
}

// forEach calls do for each key, from that many callers at once.
func (b *bench) forEach(keys []string, callers int, do func(i int, key string) error) {
	var group errgroup.Group
	group.SetLimit(callers)
	for i, key := range keys {
		group.Go(func() error { return do(i, key) })
	}
	b.must(group.Wait())
}
