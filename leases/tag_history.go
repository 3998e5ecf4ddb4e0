package leases

import (
	"context"
	"slices"
	"strconv"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/refresh"
)

// TagHistory says how long ago any of the tags was last invalidated.
func (c *Coordinator) TagHistory(ctx context.Context, namespace string, tags []string) (*corralv1.TagHistory, error) {
	ledger, err := c.ledger(ctx, namespace, slices.Clone(tags), 0)
	if err != nil || ledger.Incarnation == 0 {
		return &corralv1.TagHistory{}, err
	}
	// A mark is dated in Unix milliseconds times 1,000.
	soft, hard := int64(0), int64(ledger.Floor/1000)
	for _, mark := range ledger.Marks {
		soft = max(soft, int64(mark.Soft/1000), mark.SettleUntil)
		hard = max(hard, int64(mark.Hard/1000))
	}
	history, now := &corralv1.TagHistory{Ledger: strconv.FormatUint(ledger.Incarnation, 36)}, c.now()
	if soft > 0 {
		history.SoftAgoMs = new(refresh.Between(soft, now))
	}
	if hard > 0 {
		history.HardAgoMs = new(refresh.Between(hard, now))
	}
	return history, nil
}
