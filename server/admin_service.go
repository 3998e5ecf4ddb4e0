package server

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/version"
	"github.com/corral-cache/corral/server/internal/access"
	"github.com/corral-cache/corral/server/internal/doctor"
	"github.com/corral-cache/corral/server/internal/overview"
)

const (
	defaultHotKeys        = 20
	maxReportedNamespaces = 100
)

var capabilities = []string{"batches", "counters", "cycles", "holds", "parts", "pools", "settle", "subscribe", "tags"}

type adminService struct {
	corralv1.UnsafeAdminServiceServer
	server *Server
}

func (a *adminService) Inspect(ctx context.Context, request *corralv1.InspectRequest) (*corralv1.InspectResponse, error) {
	namespace, err := namespaceOf(request.Namespace)
	if err := cmp.Or(err, checkName("key", request.Key)); err != nil {
		return nil, err
	}
	response, err := a.server.inspect(ctx, namespace, request.Key)
	return response, toStatus(err)
}

// inspect adds to a key's record who invalidated its tag, which only the events tell.
func (s *Server) inspect(ctx context.Context, namespace, key string) (*corralv1.InspectResponse, error) {
	record, markedAt, err := s.coordinator.Inspect(ctx, namespace, key)
	if markedAt != 0 {
		record.Ending.By, _ = s.recorder.HotKeys.SenderOf(namespace, record.Ending.Tag, markedAt)
	}
	return record, err
}

func (a *adminService) ListHotKeys(ctx context.Context, request *corralv1.ListHotKeysRequest) (*corralv1.ListHotKeysResponse, error) {
	namespace, err := namespaceOf(request.Namespace)
	if err != nil {
		return nil, err
	}
	if request.Limit > maxItems {
		return nil, invalid("limit", "is %d; the limit is %d", request.Limit, maxItems)
	}
	rights, limited := ctx.Value(rightsKey{}).(access.Rights)
	show := func(of string) bool {
		return (request.AllNamespaces || of == namespace) && (!limited || rights.Allows(access.Admin, of))
	}
	limit := cmp.Or(int(request.Limit), defaultHotKeys)
	if request.AllServers {
		return hotKeysOf(a.server.board.view(ctx, true, show), limit), nil
	}
	keys, window := a.server.recorder.HotKeys.Top(limit, show)
	return &corralv1.ListHotKeysResponse{Keys: keys, WindowMs: uint64(window.Milliseconds()), ServerId: a.server.id}, nil
}

func hotKeysOf(v view, limit int) *corralv1.ListHotKeysResponse {
	response := &corralv1.ListHotKeysResponse{
		Keys: v.HotKeys[:min(limit, len(v.HotKeys))], WindowMs: uint64(v.WindowMs), ServerId: v.Servers[0].ID, Headline: overview.Headline(v.findings),
	}
	for _, s := range v.Servers {
		response.Servers = append(response.Servers, &corralv1.ServerStatus{
			Id: s.ID, Name: s.Name, Version: s.Version, State: s.State, Counted: s.Counted, AgeMs: uint64(s.AgeMs), Detail: s.Detail,
		})
	}
	for _, finding := range v.findings {
		if finding != response.Headline && finding.Severity >= corralv1.Severity_SEVERITY_WARNING {
			response.Findings = append(response.Findings, finding)
		}
	}
	return response
}

func (a *adminService) GetStoreReport(ctx context.Context, request *corralv1.GetStoreReportRequest) (*corralv1.GetStoreReportResponse, error) {
	if len(request.Namespaces) > maxReportedNamespaces {
		return nil, invalid("namespaces", "has %d; the limit is %d", len(request.Namespaces), maxReportedNamespaces)
	}
	namespaces := a.server.recorder.Namespaces()
	for _, name := range request.Namespaces {
		namespace, err := namespaceOf(name)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(namespaces, namespace) {
			namespaces = append(namespaces, namespace)
		}
	}
	rights, limited := ctx.Value(rightsKey{}).(access.Rights)
	show := func(namespace string) bool { return !limited || rights.Allows(access.Admin, namespace) }
	return &corralv1.GetStoreReportResponse{Findings: doctor.Examine(a.server.gather(ctx, namespaces), show)}, nil
}

func (a *adminService) GetServerInfo(context.Context, *corralv1.GetServerInfoRequest) (*corralv1.GetServerInfoResponse, error) {
	return &corralv1.GetServerInfoResponse{
		Version:       version.String(),
		ServerId:      a.server.id,
		UptimeMs:      uint64(time.Since(a.server.started).Milliseconds()),
		Capabilities:  capabilities,
		MaxValueBytes: uint32(a.server.options.MaxValue),
	}, nil
}

// gather asks the store all that the doctor needs, at once, so that a frozen shard is waited for only once.
func (s *Server) gather(ctx context.Context, namespaces []string) doctor.Facts {
	shared := s.options.Store
	var facts doctor.Facts
	var reportErr, pingErr error
	var all sync.WaitGroup
	all.Go(func() { pingErr = shared.Ping(ctx) })
	all.Go(func() { facts.Report, reportErr = shared.Report(ctx) })
	all.Go(func() { facts.Ledgers = s.recorder.Ledgers(ctx, namespaces) })
	all.Wait()
	facts.Err, facts.Now = cmp.Or(reportErr, pingErr), shared.Now()
	facts.Away, facts.Purges = shared.ShardsAway(namespaces...), shared.Purges()
	facts.RoundTrip, facts.Silence = s.pulse.read()
	facts.Outboxes = s.outboxStates()
	return facts
}
