//go:build slow

package integration_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/corral-cache/corral/internal/testbed"
)

// change edits a file of the tree that is checked.
type change struct {
	file, old, new string
	// lost is a fact that `make compat` must then report; a compatible change has none.
	lost string
}

const (
	phpClient = "clients/php/src/Client.php"
	phpListen = "clients/php/src/Internal/ListenCommand.php"
)

func TestCheckOfThePHPAPIPassesAdditionsAndListsBreaks(t *testing.T) {
	checkSurface(t, "php-api", testbed.FirstRelease(t).Dir, []change{
		{file: phpClient, old: "peek(string $key, ?Policy $policy = null", new: "peek(string $key, ?Policy $policy = null, int $more = 1"},
		{file: phpClient, old: "peekMany(iterable $keys", new: "added(): void {} public function peekMany(iterable $keys"},
		{file: "clients/php/src/Source.php", old: "case Hit", new: "case Added = 'added'; case Hit"},
		{file: "clients/php/src/Event.php", old: "float $streamAge,", new: "float $streamAge = 0.0,"},
		{file: "clients/php/src/Internal/Batch.php", old: "function leftOut", new: "function renamed"},
		{file: "clients/php/src/Item.php", old: "function decision", new: "function renamed"},
	}, []change{
		{phpClient, "function rememberMany(", "function renamed(", `Corral\Client::rememberMany(): is public`},
		{phpClient, "getMany(iterable $keys", "getMany(iterable $names", `Corral\Client::getMany(): parameter 1 is iterable $keys`},
		{phpClient, "putMany(iterable $values", "putMany(array $values", `Corral\Client::putMany(): parameter 1 is iterable $values`},
		{phpClient, "int $more = 1): ?Result", "int $more = 1): mixed", `Corral\Client::peek(): returns ?Corral\Result`},
		{phpClient, "'127.0.0.1:7420'", "'localhost:7420'", `Corral\Client::connect(): $address defaults to "127.0.0.1:7420"`},
		{"clients/php/src/Result.php", "$public = false", "$public", `Corral\Result::cacheControl(): can be called with 0 arguments`},
		{"clients/php/src/Result.php", "public readonly float $age", "private readonly float $age", `Corral\Result::$age: is public`},
		{"clients/php/src/Source.php", "'hit'", "'found'", `Corral\Source::Hit: is the case "hit"`},
		{"clients/php/src/Event.php", "/** A batch", "/** @internal A batch", `Corral\Event: is a class`},
		{"clients/php/src/Exception/RefusedException.php", " implements CorralException", "", `Corral\Exception\RefusedException: is a Corral\Exception\CorralException`},
		{"clients/php/src/Laravel/Remembers.php", "$alwaysDefer = false", "$alwaysDefer = true", `Corral\Laravel\CorralRepository::flexible(): $alwaysDefer defaults to false`},
		{"clients/php/src/Symfony/CorralCache.php", "ResettableInterface, Tag", "Tag", `Corral\Symfony\CorralCache: is a Symfony\Component\Cache\ResettableInterface`},
		{"gen/php/fast/Outcome.php", "PASS = 6", "PASS = 7", `Corral\Rpc\Outcome::PASS: is 6`},
		{"gen/php/fast/Lease.php", "public string $key", "public int $first = 0, public string $key", `Corral\Rpc\Lease::__construct(): parameter 1 is string $key`},
		{"gen/php/fast/Lease.php", "public string $leaseToken", "public readonly string $leaseToken", `Corral\Rpc\Lease::$leaseToken: can be assigned`},
	})
}

func TestCheckOfTheCommandLinePassesAdditionsAndListsBreaks(t *testing.T) {
	checkSurface(t, "command-line", testbed.FirstRelease(t).Dir, []change{
		{file: "cmd/corral/main.go", old: "\tVersion ", new: "\tAdded versionCommand `cmd:\"\"`\n\tVersion "},
		{file: "cmd/corral/connect.go", old: "\tJSON ", new: "\tAdded bool\n\tJSON "},
		{file: "cmd/corral/connect.go", old: `default:"2s"`, new: `short:"T" default:"2s"`},
		{file: "cmd/corral/connect.go", old: "Print JSON.", new: "Say it in JSON."},
		{file: phpListen, old: "'tls-ca' => 'a file", new: "'added' => 'more', 'tls-ca' => 'a file"},
	}, []change{
		{"cmd/corral/main.go", "\tDoctor ", "\tCheck ", "corral doctor: is a command"},
		{"cmd/corral/connect.go", `help:"Say it`, `name:"as-json" help:"Say it`, "corral get --json: is a switch"},
		{"cmd/corral/connect.go", `short:"n" `, "", "corral get --namespace: is also -n"},
		{"cmd/corral/connect.go", `default:"2s"`, `default:"3s"`, `corral get --timeout: defaults to "2s"`},
		{"cmd/corral/connect.go", `default:"default"`, `default:"other"`, `corral get --namespace: defaults to "default"`},
		{"cmd/corral/serve_traces.go", ",OTEL_EXPORTER_OTLP_ENDPOINT", "", "corral serve --otlp-endpoint: reads $OTEL_EXPORTER_OTLP_ENDPOINT"},
		{"cmd/corral/invalidate.go", `short:"t" sep:"none"`, `short:"t"`, "corral invalidate --tag: is never split"},
		{"cmd/corral/invalidate.go", `optional:""`, "", "corral invalidate: runs with 0 arguments"},
		{"cmd/corral/top.go", `short:"A"`, `short:"A" required:""`, "corral top: requires the flags []"},
		{phpListen, "'tls-ca' => 'a file", "'ca' => 'a file", "corral-listen --tls-ca: reads $CORRAL_TLS_CA"},
		{"clients/php/src/Laravel/WarmCommand.php", "--min-fresh=90", "--min-fresh=60", `artisan corral:warm --min-fresh: defaults to "90"`},
	})
}

func TestCheckOfTheNodeAPIPassesAdditionsAndListsBreaks(t *testing.T) {
	const types, client = "dist/node/clients/node/src/types.d.ts", "dist/node/clients/node/src/client.d.ts"
	built := t.TempDir()
	need(t, os.CopyFS(filepath.Join(built, "dist/node"), os.DirFS("../dist/node")))
	manifest, err := os.ReadFile("../package.json")
	need(t, err)
	need(t, os.WriteFile(filepath.Join(built, "package.json"), manifest, 0o600))
	checkSurface(t, "node-api", built, []change{
		{file: types, old: "namespace?: string;", new: "namespace?: string; added?: number;"},
		{file: types, old: "source: Source;", new: "source: Source; added: number;"},
		{file: types, old: "'l1' | ", new: "'added' | 'l1' | "},
		{file: client, old: "close()", new: "close(options?: CallOptions)"},
	}, []change{
		{types, "token?: string;", "token: string;", ". Options: requires []"},
		{types, "'hit' | ", "", ". Source: may be 'hit'"},
		{types, "ageMs: number", "age: number", ". Result.ageMs: may be number"},
		{client, "options?: Options", "options: Options", ". connect(): can be called with 1 arguments"},
		{client, "apart<T>(work: () => T): T", "apart<T>(work: () => T): Promise<T>", ". Client.apart(): returns T"},
		{"package.json", `"./next/isr"`, `"./next/pages"`, "./next/isr default: is exported"},
	})
}

// checkSurface makes the compatible changes to a copy of the original tree, and then the breaking ones too.
func checkSurface(t *testing.T, surface, original string, compatible, breaking []change) {
	scratch := t.TempDir()
	tree := filepath.Join(scratch, "tree")
	need(t, os.CopyFS(tree, os.DirFS(original)))
	list := func(name, tree string) string {
		command := exec.Command("../tools/surface/list", surface, tree)
		command.Stderr = t.Output()
		facts, err := command.Output()
		need(t, err)
		need(t, os.WriteFile(filepath.Join(scratch, name), facts, 0o600))
		return filepath.Join(scratch, name)
	}
	released := list("released", original)
	compareAfter := func(changes []change) (string, error) {
		for _, c := range changes {
			text, err := os.ReadFile(filepath.Join(tree, c.file))
			if err != nil || !strings.Contains(string(text), c.old) {
				t.Fatalf("%s does not have %q: %v", c.file, c.old, err)
			}
			need(t, os.WriteFile(filepath.Join(tree, c.file), []byte(strings.Replace(string(text), c.old, c.new, 1)), 0o600))
		}
		said, err := exec.Command("../tools/surface/compare", released, list("changed", tree)).CombinedOutput()
		return string(said), err
	}

	if said, err := compareAfter(compatible); err != nil || said != "" {
		t.Errorf("compatible changes gave %v:\n%s", err, said)
	}
	said, err := compareAfter(breaking)
	if err == nil {
		t.Error("breaking changes passed")
	}
	for _, c := range breaking {
		if !strings.Contains(said, "- "+c.lost+"\n") {
			t.Errorf("the check does not report %q", c.lost)
		}
	}
}
