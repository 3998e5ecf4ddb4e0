package main

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/corral-cache/corral/internal/outbox"
	"github.com/corral-cache/corral/internal/outbox/connect"
)

type relayFlags struct {
	Outbox          []string `sep:"none" help:"Database whose table corral_outbox this server relays. May be repeated." placeholder:"URL"`
	OutboxNamespace []string `help:"Relay only this namespace's rows. May be repeated." placeholder:"NAME"`
}

func (f *relayFlags) open(store storeFlags, logger *slog.Logger) (relays []*outbox.Relay, err error) {
	if len(f.Outbox) == 0 && len(f.OutboxNamespace) > 0 {
		return nil, errors.New("--outbox-namespace needs --outbox")
	}
	for i := range f.OutboxNamespace {
		f.OutboxNamespace[i] = trim(f.OutboxNamespace[i])
		if err := outbox.CheckNamespace(f.OutboxNamespace[i]); err != nil {
			return nil, fmt.Errorf("--outbox-namespace: %w", err)
		}
	}
	var names []string
	for _, setting := range f.Outbox {
		for _, url := range connect.SplitURLs(setting) {
			database, err := connect.Open(url)
			if err != nil {
				return nil, fmt.Errorf("--outbox: %w", err)
			}
			if slices.Contains(names, database.String()) {
				return nil, fmt.Errorf("--outbox: %s is given twice", database)
			}
			names, relays = append(names, database.String()), append(relays, outbox.NewRelay(database, f.OutboxNamespace, logger))
		}
	}
	if len(relays) > 0 && store.Valkey == "" && !store.Embedded {
		logger.Warn("the outbox's rows will reach only this server's embedded store, and no other server will get them; pass --valkey, or --embedded if this is the only server")
	}
	return relays, nil
}
