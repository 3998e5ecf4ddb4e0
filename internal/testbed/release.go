package testbed

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// firstRelease is the commit that today's clients and servers must keep working with.
const firstRelease = "41c517750b6b8f887b1c87b97440590db328eed9"

// beforeParts is the last release whose clients know nothing of parts.
const beforeParts = "9edf2928a43dfb61cb7f0b4e5410cf07185d5348"

// Release is an earlier release of Corral, taken from this repository's history.
// Every test process shares its files, so they must not be changed.
type Release struct {
	// Dir is its whole source tree. Its PHP client is Dir/clients/php/autoload.php.
	Dir string
	// Binary is its `corral`, built without the race detector.
	Binary string
}

// FirstRelease returns the first release. The first use unpacks and builds it
// into .tools/releases, while other processes that ask for it wait.
func FirstRelease(tb TB) *Release {
	tb.Helper()
	return releaseAt(tb, firstRelease)
}

// ReleaseBeforeParts is like [FirstRelease]. It is the baseline for what parts cost.
func ReleaseBeforeParts(tb TB) *Release {
	tb.Helper()
	return releaseAt(tb, beforeParts)
}

func releaseAt(tb TB, commit string) *Release {
	tb.Helper()
	root, err := moduleRoot()
	must(tb, err)
	release, err := cachedRelease(root, commit)
	must(tb, err)
	return release
}

// Serve is [Serve] with the release's server.
func (r *Release) Serve(tb TB, flags ...string) *Server {
	tb.Helper()
	s := serve(tb, r.Binary, flags)
	s.AwaitReady()
	return s
}

// Build compiles a main package of today's tree against the release, so that it
// gets the release's Go client, and returns the binary. Packages are directories
// relative to the repository's root. Those in alsoToday are taken from today's
// tree too; every other import is the release's, as is go.mod.
func (r *Release) Build(tb TB, main string, alsoToday ...string) string {
	tb.Helper()
	root, err := moduleRoot()
	must(tb, err)
	replace := map[string]string{}
	for _, dir := range append([]string{main}, alsoToday...) {
		released, _ := filepath.Glob(filepath.Join(r.Dir, dir, "*.go"))
		for _, path := range released {
			replace[path] = "" // The overlay hides the file.
		}
		// The package may be below a module of its own there.
		top, _, _ := strings.Cut(dir, "/")
		replace[filepath.Join(r.Dir, top, "go.mod")] = ""
		files, err := os.ReadDir(filepath.Join(root, dir))
		must(tb, err)
		for _, file := range files {
			if !file.IsDir() {
				replace[filepath.Join(r.Dir, dir, file.Name())] = filepath.Join(root, dir, file.Name())
			}
		}
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	must(tb, err)

	scratch := TempDir(tb)
	overlayFile, binary := filepath.Join(scratch, "overlay.json"), filepath.Join(scratch, filepath.Base(main))
	must(tb, os.WriteFile(overlayFile, overlay, 0o600))
	must(tb, runIn(r.Dir, exec.Command("go", "build", "-buildvcs=false", "-overlay", overlayFile, "-o", binary, "./"+filepath.Clean(main))))
	return binary
}

// cachedRelease unpacks and builds a commit of the repository at root, unless that has been done.
func cachedRelease(root, commit string) (*Release, error) {
	// The go command matches an overlay's paths with the real ones, so links are resolved.
	cache := filepath.Join(root, ".tools", "releases", commit)
	if err := os.MkdirAll(cache, 0o750); err != nil {
		return nil, err
	}
	cache, err := filepath.EvalSymlinks(cache)
	if err != nil {
		return nil, err
	}
	lock, err := os.Open(cache)
	if err != nil {
		return nil, err
	}
	defer lock.Close() // Closing unlocks, as does the death of this process.
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return nil, fmt.Errorf("lock %s: %w", cache, err)
	}

	r := &Release{Dir: filepath.Join(cache, "src"), Binary: filepath.Join(cache, "corral")}
	if _, err := os.Stat(r.Binary); err == nil {
		return r, nil
	}
	if err := unpack(root, commit, r.Dir); err != nil {
		return nil, err
	}
	// The binary gets its name last, so that an interrupted attempt never looks complete.
	unfinished := r.Binary + ".new"
	if err := runIn(r.Dir, exec.Command("go", "build", "-buildvcs=false", "-o", unfinished, "./cmd/corral")); err != nil {
		return nil, err
	}
	return r, os.Rename(unfinished, r.Binary)
}

// unpack writes a commit's tree to dir. It checks out through an index of its
// own, because `git archive` obeys export-ignore and gives only the PHP package.
func unpack(root, commit, dir string) error {
	if err := runIn(root, exec.Command("git", "cat-file", "-e", commit+"^{commit}")); err != nil {
		return fmt.Errorf("this test builds the release at commit %.7s, which is not in this checkout's history; "+
			"in a shallow clone, run `git fetch --unshallow`: %w", commit, err)
	}
	index := dir + ".index"
	for _, leftover := range []string{dir, index, index + ".lock"} {
		if err := os.RemoveAll(leftover); err != nil {
			return err
		}
	}
	for _, args := range [][]string{{"read-tree", commit}, {"checkout-index", "--all", "--prefix", dir + "/"}} {
		git := exec.Command("git", args...)
		git.Env = append(os.Environ(), "GIT_INDEX_FILE="+index)
		if err := runIn(root, git); err != nil {
			return err
		}
	}
	return os.Remove(index)
}
