package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/hotrank"
)

// mostHotKeys is the most that a server returns.
const mostHotKeys = 1000

type topCommand struct {
	Limit         int           `default:"20" help:"Keys to show, up to 1000."`
	AllNamespaces bool          `short:"A" help:"Rank the keys of every namespace that the token may see."`
	Every         time.Duration `help:"Print again at this interval, until interrupted." placeholder:"2s"`

	connectFlags
}

func (*topCommand) Help() string {
	return "Ranks keys by the time that the origin spent on them in the last 5 to 10 minutes, and says why each was rebuilt. " +
		"Any one server answers for all that share its store. If only some addresses answer, it prints their keys and exits with 1."
}

func (c *topCommand) Run(ctx context.Context) error {
	if err := errors.Join(within("--limit", c.Limit, 1, mostHotKeys), within("--every", c.Every, 0, time.Hour)); err != nil {
		return err
	}
	if len(c.addresses()) == 0 {
		return usagef("--addr: no address: want host:port or unix:/path")
	}
	for {
		answers, err := c.ask(ctx)
		if len(answers) > 0 {
			err = errors.Join(c.print(rankingOf(answers, c.Limit)), err)
		}
		if _, usage := errors.AsType[exitError](err); usage || c.Every == 0 {
			return err
		}
		if err != nil && ctx.Err() == nil {
			note := strings.ReplaceAll(err.Error(), "\n", "; ")
			if len(answers) == 0 {
				note = "no new figures at " + time.Now().Format(time.TimeOnly) + ": " + note
			}
			notef("%s", note)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(c.Every):
		}
	}
}

// ask returns the answers of the addresses that gave one.
func (c *topCommand) ask(ctx context.Context) ([]*corralv1.ListHotKeysResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout+reportTime)
	defer cancel()
	request := &corralv1.ListHotKeysRequest{Namespace: c.Namespace, AllNamespaces: c.AllNamespaces, AllServers: true, Limit: mostHotKeys}
	addresses := c.addresses()
	answers, failures := make([]*corralv1.ListHotKeysResponse, len(addresses)), make([]error, len(addresses))
	var all sync.WaitGroup
	for i, address := range addresses {
		conn, err := c.dial(address)
		if err != nil {
			all.Wait()
			return nil, err
		}
		all.Go(func() {
			defer conn.close()
			answer, err := corralv1.NewAdminServiceClient(conn).ListHotKeys(ctx, request)
			answers[i], failures[i] = answer, explain(address, err)
		})
	}
	all.Wait()
	return slices.DeleteFunc(answers, func(answer *corralv1.ListHotKeysResponse) bool { return answer == nil }), errors.Join(failures...)
}

// ranking is what top prints.
type ranking struct {
	keys     []*corralv1.HotKey
	windowMs uint64
	servers  []*corralv1.ServerStatus
	// findings are the warnings and problems, worst first.
	findings []*corralv1.Finding
}

// rankingOf takes one answer for each store. It adds up several only if the addresses lead to
// different stores, or to servers that answer for themselves alone: those that cannot reach
// their store, and those of the first release.
func rankingOf(answers []*corralv1.ListHotKeysResponse, limit int) (r ranking) {
	var firstRelease []*corralv1.ListHotKeysResponse
	for _, answer := range answers {
		if len(answer.Servers) == 0 {
			firstRelease = append(firstRelease, answer)
		} else {
			r.add(answer)
		}
	}
	for _, answer := range firstRelease {
		r.add(fromFirstRelease(answer))
	}
	r.tallyFirstRelease()
	r.keys = hotrank.Rank(r.keys, limit)
	slices.SortStableFunc(r.findings, func(a, b *corralv1.Finding) int { return int(b.Severity - a.Severity) })
	return r
}

// add leaves out an answer that has a server which is counted already.
func (r *ranking) add(answer *corralv1.ListHotKeysResponse) {
	for _, server := range answer.Servers {
		if server.Counted && slices.ContainsFunc(r.servers, func(known *corralv1.ServerStatus) bool { return known.Counted && known.Id == server.Id }) {
			return
		}
	}
	var findings []*corralv1.Finding
	if answer.Headline.GetSeverity() >= corralv1.Severity_SEVERITY_WARNING {
		findings = append(append(findings, answer.Headline), answer.Findings...)
	}
	findings = slices.DeleteFunc(findings, func(finding *corralv1.Finding) bool {
		return slices.ContainsFunc(r.findings, func(known *corralv1.Finding) bool { return proto.Equal(known, finding) })
	})
	r.keys, r.findings, r.windowMs = append(r.keys, answer.Keys...), append(r.findings, findings...), max(r.windowMs, answer.WindowMs)

	// A server that one answer lacks may be counted in another. Only its name tells that.
	earlier := slices.Clone(r.servers)
	for _, server := range answer.Servers {
		i := slices.IndexFunc(earlier, func(known *corralv1.ServerStatus) bool {
			return known.Name == server.Name && (known.Id == server.Id || known.Name != "" && known.Counted != server.Counted)
		})
		if i < 0 {
			r.servers = append(r.servers, server)
			continue
		}
		if server.Counted {
			r.servers[i] = server
		}
		if r.servers[i].State == "reporting" {
			r.findings = slices.DeleteFunc(r.findings, func(f *corralv1.Finding) bool { return f.Check == "servers" && f.Node == server.Name })
		}
	}
}

// tallyFirstRelease corrects the findings which say that servers of the first release are left out.
// They may be those that --addr names, but they have no name to tell that by.
func (r *ranking) tallyFirstRelease() {
	var named, heard int
	var detail string
	for _, server := range r.servers {
		switch {
		case server.State != "old":
		case server.Counted:
			named++
		default:
			heard, detail = heard+1, server.Detail
		}
	}
	if named == 0 || heard == 0 {
		return
	}
	r.findings = slices.DeleteFunc(r.findings, func(f *corralv1.Finding) bool { return f.Check == "servers" && strings.HasSuffix(f.Summary, detail) })
	r.findings = append(r.findings, &corralv1.Finding{
		Check: "servers", Severity: corralv1.Severity_SEVERITY_WARNING, Advice: "Upgrade them.",
		Summary: fmt.Sprintf("servers of the first release are counted only if --addr names them: the store has %d; --addr names %d", heard, named),
	})
}

// fromFirstRelease fills in what such a server does not send, as far as its figures allow.
func fromFirstRelease(answer *corralv1.ListHotKeysResponse) *corralv1.ListHotKeysResponse {
	for _, key := range answer.Keys {
		if key.RebuildMs > 0 {
			key.OriginMs, key.Timed = key.Rebuilds*key.RebuildMs, key.Rebuilds
		}
	}
	answer.Servers = []*corralv1.ServerStatus{{Id: answer.ServerId, State: "old", Counted: true}}
	answer.Headline = &corralv1.Finding{
		Check: "servers", Severity: corralv1.Severity_SEVERITY_WARNING, Advice: "Upgrade it.",
		Summary: "a server of the first release answered for itself alone: its costs are rebuilds times their last time, it counts a waiter twice, and it checks nothing",
	}
	return answer
}
