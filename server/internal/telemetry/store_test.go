package telemetry_test

import (
	"context"
	"testing"
	"time"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/server/internal/telemetry"
)

type failingStore struct {
	store.Store
	err error
}

func (failingStore) Now() time.Time { return time.Now() }

func (s failingStore) Publish(context.Context, []byte) error { return s.err }

func TestAStoreCallsSpanIsAnErrorUnlessItsCallerCancelled(t *testing.T) {
	for err, want := range map[error]codes.Code{nil: codes.Unset, context.Canceled: codes.Unset, store.ErrUnavailable: codes.Error} {
		spans := tracetest.NewSpanRecorder()
		traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		ctx, _ := traces.Tracer("test").Start(t.Context(), "call")
		_ = telemetry.New(failingStore{err: err}, traces).Store().Publish(ctx, nil)
		if got := spans.Ended()[0].Status().Code; got != want {
			t.Errorf("%v gives a span with status %v, want %v", err, got, want)
		}
	}
}
