package server

import (
	"context"
	"sync"
	"time"

	"github.com/corral-cache/corral/internal/events"
)

// pulse follows the event channel as a subscriber does.
type pulse struct {
	mu        sync.Mutex
	returned  time.Time
	roundTrip time.Duration
}

func (p *pulse) follow(ctx context.Context, hub *events.Hub) {
	began := time.Now()
	// No write has this namespace, so only heartbeats and resets come.
	subscription := hub.Subscribe("", nil)
	defer subscription.Close()
	for {
		select {
		case <-ctx.Done():
			return
		case <-subscription.Ready():
		}
		if message := subscription.Take(); message.GetHeartbeat() {
			sent := began.Add(time.Duration(message.StreamAgeMs) * time.Millisecond)
			p.mu.Lock()
			p.returned, p.roundTrip = time.Now(), time.Since(sent)
			p.mu.Unlock()
		}
	}
}

// read returns the last probe's round trip, up to a millisecond too long, and the time since it came back.
func (p *pulse) read() (roundTrip, silence time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.roundTrip, time.Since(p.returned)
}

func (s *Server) addGauges() {
	s.recorder.Refusals("waiters")
	s.recorder.Gauge("corral_ready", "1 while the store answers and the server is not shutting down.", nil, func() float64 {
		if s.Ready(context.Background()) {
			return 1
		}
		return 0
	})
	s.recorder.Gauge("corral_event_round_trip_seconds", "Round trip of the last probe on the event channel.", nil, func() float64 {
		roundTrip, _ := s.pulse.read()
		return roundTrip.Seconds()
	})
	s.recorder.Gauge("corral_event_silence_seconds", "Time since a probe came back on the event channel.", nil, func() float64 {
		_, silence := s.pulse.read()
		return silence.Seconds()
	})
	if end := s.options.CertificateEnd; end != nil {
		s.recorder.Gauge("corral_certificate_expiry_timestamp_seconds", "When the TLS certificate in use expires.", nil, func() float64 {
			return float64(end().Unix())
		})
	}
}
