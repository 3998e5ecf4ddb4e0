//go:build slow

package manual_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/corral-cache/corral/internal/testbed"
)

const module = "github.com/corral-cache/corral"

func TestStartWithGo(t *testing.T) {
	r := newReader(t)
	modules := output(t, "go", "env", "GOMODCACHE")
	t.Cleanup(func() {
		forgetModule(t, modules, output(t, "git", "-C", r.repository, "rev-parse", "--short=12", "main"))
	})
	// The start installs its own server. Only Corral comes by git; the rest is in the module cache already.
	r.env = append(r.env, "GOBIN="+r.bin, "GOFLAGS=-modcacherw", "GOPRIVATE="+module, "GOSUMDB=off", "GOPROXY=file://"+modules+"/cache/download",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+r.repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	r.follow("start-go.md")
}

// forgetModule removes the test's commit from the module cache. A cache of the
// test's own would make Go compile every dependency again.
func forgetModule(t *testing.T, modules, commit string) {
	clone := fmt.Sprintf("cache/vcs/%x*", sha256.Sum256([]byte("git3:https://"+module)))
	versions := "cache/download/" + module + "/@v/"
	for _, pattern := range []string{module + "@*-" + commit, versions + "*-" + commit + ".*", versions + "list", clone} {
		paths, _ := filepath.Glob(filepath.Join(modules, pattern))
		for _, path := range paths {
			must(t, os.RemoveAll(path))
		}
	}
}

func TestStartWithLaravel(t *testing.T) {
	r := newPHPReader(t, "laravel/laravel", "testdata/laravel")
	r.follow("start-laravel.md")
}

func TestStartWithSymfony(t *testing.T) {
	r := newPHPReader(t, "symfony/skeleton", "testdata/symfony")
	// Symfony dates its caches to the second, so it overlooks a route that is saved sooner than a person could.
	r.replacements = append(r.replacements, "corral-cache/corral:dev-main", "corral-cache/corral:dev-main; sleep 1")
	r.follow("start-symfony.md")
}

// newPHPReader has no Packagist. In place of `composer create-project`, it copies a
// skeleton that loads the framework of `make test-php-current`, and runs its setup script.
func newPHPReader(t *testing.T, project, skeleton string) *reader {
	r := newReader(t)
	r.install("corral", testbed.CorralBinary(t))
	r.install("php", root+"/.tools/php-current/php")
	skeleton, err := filepath.Abs(skeleton)
	must(t, err)
	r.replacements = append(r.replacements, "composer create-project "+project+" shop",
		fmt.Sprintf("cp -R %q shop; composer -d shop install; composer -d shop run post-create-project-cmd", skeleton))
	home := testbed.TempDir(t)
	must(t, os.WriteFile(home+"/config.json", []byte(`{"repositories": {"packagist.org": false}}`), 0o600))
	r.env = append(r.env, "COMPOSER_HOME="+home, "COMPOSER_CACHE_DIR="+home+"/cache", "COMPOSER_NO_INTERACTION=1", "COMPOSER_ALLOW_SUPERUSER=1")
	return r
}

func TestStartWithNextjs(t *testing.T) {
	r := newReader(t)
	r.install("corral", testbed.CorralBinary(t))
	if node := os.Getenv("CORRAL_NODE"); node != "" {
		r.env = append(r.env, "PATH="+strings.Join([]string{r.bin, filepath.Dir(node), os.Getenv("PATH")}, ":"))
	}
	r.env = append(r.env, "NEXT_TELEMETRY_DISABLED=1",
		"npm_config_prefer_offline=true", "npm_config_audit=false", "npm_config_fund=false", "npm_config_update_notifier=false")
	r.follow("start-nextjs.md")
}

func output(t *testing.T, name string, args ...string) string {
	t.Helper()
	said, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, said)
	}
	return strings.TrimSpace(string(said))
}
