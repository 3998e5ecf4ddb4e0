package server

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/metadata"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/outbox"
)

// startRelays runs the relays until Shutdown begins.
func (s *Server) startRelays() {
	s.recorder.Registry.MustRegister(outboxMetrics{s})
	// Inspect shows this name as the one who invalidated.
	ctx := metadata.NewIncomingContext(s.stopping, metadata.Pairs("corral-client", "outbox"))
	for _, relay := range s.options.Outboxes {
		s.relaying.Go(func() { relay.Run(ctx, relayed{s}) })
	}
}

func (s *Server) outboxStates() (states []outbox.State) {
	for _, relay := range s.options.Outboxes {
		states = append(states, relay.State())
	}
	return states
}

// relayed is the server as an outbox.Cache.
type relayed struct{ *Server }

func (s relayed) Invalidate(ctx context.Context, request *corralv1.InvalidateRequest) []error {
	if len(request.Keys) == 0 {
		_, err := s.coordinator.Invalidate(ctx, request.Namespace, request)
		if err == nil {
			s.recorder.Invalidated(request.Namespace, request)
		} else {
			s.recorder.InvalidationFailed()
		}
		return []error{err}
	}
	errs := make([]error, len(request.Keys))
	var applied corralv1.InvalidateRequest
	for i, result := range s.coordinator.InvalidateEach(ctx, request.Namespace, request) {
		if errs[i] = result.Err; result.Err == nil {
			applied.Keys = append(applied.Keys, request.Keys[i])
		}
	}
	if len(applied.Keys) < len(request.Keys) {
		s.recorder.InvalidationFailed()
	}
	s.recorder.Invalidated(request.Namespace, &applied)
	return errs
}

var (
	outboxUpDesc       = prometheus.NewDesc("corral_outbox_up", "1 while this server can use the outbox's database.", []string{"database"}, nil)
	outboxOldestDesc   = prometheus.NewDesc("corral_outbox_oldest_row_age_seconds", "Age of the oldest row that waits in the outbox.", []string{"database"}, nil)
	outboxSetAsideDesc = prometheus.NewDesc("corral_outbox_set_aside_rows", "Rows in the outbox that are set aside, up to 10,000.", []string{"database"}, nil)
	outboxRowsDesc     = prometheus.NewDesc("corral_outbox_rows_total", "This server's attempts at rows: applied, failed or set_aside.", []string{"database", "result"}, nil)
)

// outboxMetrics collects the relays' states.
type outboxMetrics struct{ server *Server }

func (outboxMetrics) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{outboxUpDesc, outboxOldestDesc, outboxSetAsideDesc, outboxRowsDesc} {
		descs <- desc
	}
}

func (m outboxMetrics) Collect(metrics chan<- prometheus.Metric) {
	for _, state := range m.server.outboxStates() {
		up := 0.0
		if state.Known && state.Err == nil {
			up = 1
		}
		metrics <- prometheus.MustNewConstMetric(outboxUpDesc, prometheus.GaugeValue, up, state.Database)
		metrics <- prometheus.MustNewConstMetric(outboxOldestDesc, prometheus.GaugeValue, state.Oldest.Seconds(), state.Database)
		metrics <- prometheus.MustNewConstMetric(outboxSetAsideDesc, prometheus.GaugeValue, float64(state.SetAside), state.Database)
		for result, count := range map[string]int64{"applied": state.Applied, "failed": state.Failed, "set_aside": state.Malformed} {
			metrics <- prometheus.MustNewConstMetric(outboxRowsDesc, prometheus.CounterValue, float64(count), state.Database, result)
		}
	}
}
