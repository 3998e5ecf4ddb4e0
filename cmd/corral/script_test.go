package main_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/corral-cache/corral/clients/go/corral"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/testbed"
)

func TestScripts(t *testing.T) { runScripts(t, "testdata/script") }

// runScripts runs the real binary through each story in dir.
func runScripts(t *testing.T, dir string) {
	t.Parallel()
	bin := t.TempDir()
	if err := os.Symlink(testbed.CorralBinary(t), filepath.Join(bin, "corral")); err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir:      dir,
		Deadline: time.Now().Add(8 * time.Minute),
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", bin+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			// A loaded machine must not pass for a frozen server.
			env.Setenv("CORRAL_TIMEOUT", "30s")
			env.Setenv("NOBODY", testbed.FreeAddr(t))
			env.Values[stageKey{}] = &stage{}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"valkey":  onStage((*stage).startValkey),
			"serve":   onStage((*stage).serve),
			"server":  onStage((*stage).control),
			"records": onStage((*stage).awaitRecords),
			"put":     onStage((*stage).put),
			"compose": onStage((*stage).compose),
			"status":  onStage((*stage).status),
			"envq":    onStage((*stage).envq),
			"await":   onStage((*stage).await),
			"number":  onStage((*stage).number),
			"unready": onStage((*stage).serveUnready),
			"admin":   onStage((*stage).admin),
			"logs":    onStage((*stage).logs),
		},
	})
}

type stageKey struct{}

// stage is one script's servers, and its testbed.TB.
type stage struct {
	*testscript.TestScript
	valkey *testbed.Valkey
	server *testbed.Server
}

func (*stage) Helper()                  {}
func (*stage) Failed() bool             { return false }
func (s *stage) Cleanup(cleanup func()) { s.Defer(cleanup) }

func onStage(command func(*stage, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated {
			ts.Fatalf("this command cannot be negated")
		}
		s := ts.Value(stageKey{}).(*stage)
		s.TestScript = ts
		command(s, args)
	}
}

// valkey standalone|cluster|redis6 SETTING...: starts one Valkey, three shards or Redis 6.2, and sets $VALKEY.
func (s *stage) startValkey(args []string) {
	switch config := testbed.Config(args[1:]...); args[0] {
	case "cluster":
		s.valkey = testbed.Cluster(s, config)
	case "redis6":
		s.valkey = testbed.Standalone(s, config, testbed.Redis6())
	default:
		s.valkey = testbed.Standalone(s, config)
	}
	s.Setenv("VALKEY", s.valkey.URL())
}

// serve FLAG...: starts a server, and sets $CORRAL_ADDR and $ADMIN.
func (s *stage) serve(flags []string) {
	s.serveUnready(flags)
	s.server.AwaitReady()
}

// unready FLAG...: is serve, but waits only until the server listens.
func (s *stage) serveUnready(flags []string) {
	s.server = testbed.ServeUnready(s, flags...)
	s.Setenv("CORRAL_ADDR", s.server.Addr())
	s.Setenv("ADMIN", s.server.AdminAddr())
}

// admin PATH PATTERN: waits until the admin port's status and body, with a space between, match.
func (s *stage) admin(args []string) {
	testbed.Eventually(s, func() error {
		response, err := http.Get("http://" + s.server.AdminAddr() + args[0])
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return errors.Join(err, match(args[1], fmt.Sprintf("%d %s", response.StatusCode, body)))
	})
}

// logs PATTERN: waits until the last server's log matches.
func (s *stage) logs(args []string) {
	testbed.Eventually(s, func() error { return match(args[0], s.server.Logs()) })
}

func match(pattern, text string) error {
	if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
		return fmt.Errorf("no match for %s in %q", pattern, text)
	}
	return nil
}

// server kill|restart|freeze: does that to the last server.
func (s *stage) control(args []string) {
	map[string]func(){"kill": s.server.Kill, "restart": s.server.Restart, "freeze": s.server.Freeze}[args[0]]()
}

// records LEAST MOST: waits until the cluster holds that many keys, tag ledgers and markers aside.
func (s *stage) awaitRecords(args []string) {
	testbed.Eventually(s, func() error {
		var keys []string
		for _, node := range s.valkey.Primaries() {
			all, err := node.Do("KEYS", "*").AsStrSlice()
			s.Check(err)
			keys = append(keys, slices.DeleteFunc(all, func(key string) bool {
				return strings.HasPrefix(key, "corral:v1:ledger:") || strings.HasPrefix(key, "corral:v1:primary:")
			})...)
		}
		return between(fmt.Sprintf("keys in Valkey, such as %q", keys[:min(len(keys), 10)]), float64(len(keys)), args)
	})
}

// put KEY VALUE [gzip|not-found|tag=TAG]...: stores a value in $CORRAL_NAMESPACE as an application would.
func (s *stage) put(args []string) {
	client, err := corral.Connect(s.Getenv("CORRAL_ADDR"), corral.Options{Namespace: s.Getenv("CORRAL_NAMESPACE"), Timeout: time.Minute})
	s.Check(err)
	defer client.Close()
	options, tags, notFound := []corral.CacheOption{corral.WithCodec(corral.Raw{})}, []string{}, false
	for _, option := range args[2:] {
		switch option {
		case "gzip":
			options = append(options, corral.WithCompression(1))
		case "not-found":
			notFound = true
		default:
			tags = append(tags, strings.TrimPrefix(option, "tag="))
		}
	}
	cache := corral.NewCache[string](client, corral.Policy{TTL: time.Hour, Stale: time.Hour, NotFoundTTL: time.Hour}, options...)
	_, err = cache.Fetch(context.Background(), args[0], func(_ context.Context, item *corral.Item) (string, error) {
		item.Tag(tags...)
		if notFound {
			item.SetNotFound()
		}
		return args[1], nil
	}, corral.ForceRefresh())
	if !errors.Is(err, corral.ErrNotFound) {
		s.Check(err)
	}
}

// compose KEY MS OWN INHERITED: fills a value with two tags that is provisional for MS milliseconds.
func (s *stage) compose(args []string) {
	client, err := corral.Connect(s.Getenv("CORRAL_ADDR"), corral.Options{})
	s.Check(err)
	defer client.Close()
	ms, err := strconv.ParseUint(args[1], 10, 64)
	s.Check(err)
	stub := corralv1.NewCacheServiceClient(client.Conn())
	grant, err := stub.AcquireLease(context.Background(), &corralv1.AcquireLeaseRequest{Key: args[0]})
	s.Check(err)
	_, err = stub.Fill(context.Background(), &corralv1.FillRequest{
		Key: args[0], LeaseToken: grant.LeaseToken, Policy: &corralv1.Policy{TtlMs: 3_600_000, StaleMs: 3_600_000},
		Tags: args[2:], InheritedTags: 1, ProvisionalMs: &ms,
	})
	s.Check(err)
}

// status N PROGRAM ARG...: runs a program that must exit with N, and say why in one line.
func (s *stage) status(args []string) {
	var exit *exec.ExitError
	if err := s.Exec(args[1], args[2:]...); !errors.As(err, &exit) || strconv.Itoa(exit.ExitCode()) != args[0] {
		s.Fatalf("got %v, want exit status %s", err, args[0])
	}
	if said := s.ReadFile("stderr"); !regexp.MustCompile(`\Acorral: \P{C}+\n\z`).MatchString(said) {
		s.Fatalf("stderr is %q, want one printable line", said)
	}
}

// envq NAME TEXT [TIMES]: sets a variable to text with Go's escapes.
func (s *stage) envq(args []string) {
	text, err := strconv.Unquote(`"` + args[1] + `"`)
	s.Check(err)
	if len(args) > 2 {
		times, err := strconv.Atoi(args[2])
		s.Check(err)
		text = strings.Repeat(text, times)
	}
	s.Setenv(args[0], text)
}

// await FILE PATTERN: waits until the file matches.
func (s *stage) await(args []string) {
	testbed.Eventually(s, func() error {
		text, err := os.ReadFile(s.MkAbs(args[0]))
		return errors.Join(err, match(args[1], string(text)))
	})
}

// number PATH LEAST MOST: checks a number in the JSON on stdout.
func (s *stage) number(args []string) {
	var value any
	s.Check(json.Unmarshal([]byte(s.ReadFile("stdout")), &value))
	for name := range strings.SplitSeq(args[0], ".") {
		value = value.(map[string]any)[name]
	}
	s.Check(between(args[0], value.(float64), args[1:]))
}

func between(what string, got float64, bounds []string) error {
	least, leastErr := strconv.ParseFloat(bounds[0], 64)
	most, mostErr := strconv.ParseFloat(bounds[1], 64)
	if got < least || got > most {
		return fmt.Errorf("%s: got %v, want %v to %v", what, got, least, most)
	}
	return errors.Join(leastErr, mostErr)
}
