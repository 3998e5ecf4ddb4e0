package valkey

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	valkeygo "github.com/valkey-io/valkey-go"

	"github.com/corral-cache/corral/internal/store"
)

// reminderInterval is how often a lasting failure is logged.
const reminderInterval = 30 * time.Second

var errWrongType = fmt.Errorf("%w: the key holds another type", store.ErrUnavailable)

// refusal is the code, such as MOVED, with which Valkey refused a command. It
// is empty if err is not Valkey's answer.
func refusal(err error) string {
	refused, ok := errors.AsType[*valkeygo.ValkeyError](err)
	if !ok {
		return ""
	}
	code, _, _ := strings.Cut(refused.Error(), " ")
	if code != strings.ToUpper(code) {
		// The client takes this one code off the message.
		return "ERR"
	}
	return code
}

// storeError turns the client's error into the contract's. It keeps only the
// text, lest the store's own deadline pass for the caller's.
func storeError(err error) error {
	if lack, ok := errors.AsType[lackError](err); ok {
		return fmt.Errorf("%w: %s", store.ErrUnsuitable, lack.Error())
	}
	switch refusal(err) {
	case "WRONGTYPE":
		return errWrongType
	case "OOM":
		return fmt.Errorf("%w: valkey: %s", store.ErrFull, describe(err))
	default:
		return fmt.Errorf("%w: valkey: %s", store.ErrUnavailable, describe(err))
	}
}

// describe leaves out the arguments that Valkey quotes when it does not know a
// command: they may be a password or a value.
func describe(err error) string {
	if away, ok := errors.AsType[shardAwayError](err); ok {
		return away.address + ": " + describe(away.cause)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer in time"
	}
	text, _, _ := strings.Cut(err.Error(), ", with args beginning with")
	return text
}

// health logs when something starts or stops working.
type health struct {
	logger   *slog.Logger
	up, down string

	warned time.Time
}

func (h *health) note(err error) {
	switch {
	case err == nil && !h.warned.IsZero():
		h.logger.Info(h.up)
		h.warned = time.Time{}
	case err != nil && time.Since(h.warned) > reminderInterval:
		h.logger.Warn(h.down, "error", describe(err))
		h.warned = time.Now()
	}
}
