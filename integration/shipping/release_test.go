//go:build slow

// Package shipping_test builds a release, and uses each of its packages as their users would.
package shipping_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/corral-cache/corral/internal/testbed"
)

const (
	repository = "../.."
	version    = "0.0.1-rc.1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run returns what the command prints on stdout.
func run(t *testing.T, dir string, command ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	said, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", command, err, said, &stderr)
	}
	return strings.TrimSpace(string(said))
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(text)
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("want %q in:\n%s", want, got)
	}
}

func TestAReleaseNeedsAVersionThatEveryPackageManagerAccepts(t *testing.T) {
	for _, bad := range []string{"", "1.2.3", "v1.2", "v01.2.3", "v1.2.3-nightly"} {
		said, err := exec.CommandContext(t.Context(), "make", "-C", repository, "release-version", "VERSION="+bad).CombinedOutput()
		if err == nil || !strings.Contains(string(said), "VERSION=v1.2.3") {
			t.Errorf("%q: %v, %s", bad, err, said)
		}
	}
}

// PHP stores a value through the server of the .deb, and Node reads it through that of the image.
func TestTheReleasesPackagesWorkTogether(t *testing.T) {
	release, err := filepath.Abs(repository + "/dist/v" + version)
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(release) })
	run(t, repository, "make", "release", "VERSION=v"+version, "PLATFORMS=linux-"+runtime.GOARCH)
	if sums := run(t, release, "sha256sum", "--check", "SHA256SUMS"); strings.Count(sums, ": OK") != 5 {
		t.Errorf("want a binary, a .deb, an image and two clients:\n%s", sums)
	}

	compose := readCompose(t)
	valkey := testbed.Standalone(t, testbed.Config(compose.valkeyConfig()...))
	fromDeb := serve(t, valkey, func(settings []string) testbed.Command {
		return testbed.Command{Path: installDeb(t, release), Args: []string{"serve"}, Env: settings}
	})
	fromImage := serve(t, valkey, func(settings []string) testbed.Command {
		return loadImage(t, release, append(compose.corralSettings(), settings...))
	})

	expect(t, usePHPPackage(t, release, fromDeb), "built by PHP")
	expect(t, useNPMPackage(t, release, fromImage), "built by PHP")
}

// serve starts a server that has only variables for settings, and returns its address once it is ready.
func serve(t *testing.T, valkey *testbed.Valkey, with func(settings []string) testbed.Command) string {
	t.Helper()
	addr, admin := testbed.FreeAddr(t), testbed.FreeAddr(t)
	command := with([]string{"CORRAL_LISTEN=" + addr, "CORRAL_ADMIN_LISTEN=" + admin, "CORRAL_VALKEY=" + valkey.URL()})
	command.Ready = "corral: serving on "
	server := testbed.Start(t, command)
	t.Cleanup(func() { server.Terminate() })
	testbed.Eventually(t, func() error {
		response, err := http.Get("http://" + admin + "/readyz")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("not ready: %s", response.Status)
		}
		return nil
	})
	return addr
}

// installDeb installs the package into an empty root, and returns its binary.
func installDeb(t *testing.T, release string) string {
	t.Helper()
	root := t.TempDir()
	deb := filepath.Join(release, "corral_"+version+"_"+runtime.GOARCH+".deb")
	dpkg := []string{"dpkg", "--root", root, "--log", root + "/log", "--force-script-chrootless,depends"}
	run(t, root, append(dpkg, "--install", deb)...)
	expect(t, run(t, root, append(dpkg, "--status", "corral")...), "Version: 0.0.1~rc.1")
	expect(t, read(t, root, "etc/passwd"), "corral:")
	expect(t, run(t, root, "stat", "--format=%a", "etc/corral/corral.env", "etc/corral/listen.env"), "600\n600")

	must(t, os.WriteFile(root+"/etc/corral/corral.env", []byte("CORRAL_TOKEN=mine\n"), 0o600))
	run(t, root, append(dpkg, "--install", deb)...)
	expect(t, read(t, root, "etc/corral/corral.env"), "CORRAL_TOKEN=mine")

	// systemd only warns of a setting that it does not know, so it must say nothing.
	said := run(t, root, "sh", "-c", `cp /usr/bin/env usr/bin/ &&
		systemd-analyze verify --root . --recursive-errors=no corral.service corral-listen@shop.service 2>&1`)
	if said != "" {
		t.Errorf("systemd-analyze: %s", said)
	}
	for _, unit := range []string{"corral.service", "corral-listen@.service"} {
		expect(t, read(t, root, "lib/systemd/system", unit), "\nStartLimitIntervalSec=0\n")
	}
	expect(t, run(t, root, root+"/usr/bin/corral", "version"), "v"+version)
	return root + "/usr/bin/corral"
}

// loadImage returns the command that starts the image as it says to be started, on the host's network.
func loadImage(t *testing.T, release string, settings []string) testbed.Command {
	t.Helper()
	dir := t.TempDir()
	buildah := []string{"buildah", "--storage-driver", "vfs", "--root", dir + "/storage", "--runroot", dir + "/run"}
	container := run(t, release, append(buildah, "from", "--quiet", "docker-archive:corral-image-"+version+"-"+runtime.GOARCH+".tar")...)
	var image struct {
		OCIv1 struct {
			Config struct {
				User            string
				Entrypoint, Cmd []string
			}
		}
	}
	must(t, json.Unmarshal([]byte(run(t, dir, append(buildah, "inspect", container)...)), &image))
	config := image.OCIv1.Config
	expect(t, config.User, "65532")
	expect(t, read(t, run(t, dir, append(buildah, "mount", container)...), "etc/ssl/certs/ca-certificates.crt"), "BEGIN CERTIFICATE")

	args := slices.Concat(buildah[1:], []string{"run", "--isolation", "chroot"})
	for _, setting := range settings {
		args = append(args, "--env", setting)
	}
	args = append(append(append(args, container), config.Entrypoint...), config.Cmd...)
	return testbed.Command{Path: "buildah", Args: args}
}

type composeFile struct {
	Services map[string]struct {
		Command     []string
		Environment map[string]string
	}
}

func readCompose(t *testing.T) (file composeFile) {
	t.Helper()
	must(t, yaml.Unmarshal([]byte(read(t, repository, "deploy/compose.yaml")), &file))
	return file
}

// valkeyConfig turns the flags of Valkey's command into the lines of a configuration file.
func (c composeFile) valkeyConfig() (lines []string) {
	for flags := c.Services["valkey"].Command[1:]; len(flags) > 0; flags = flags[2:] {
		lines = append(lines, fmt.Sprintf("%s %q", strings.TrimPrefix(flags[0], "--"), flags[1]))
	}
	return lines
}

func (c composeFile) corralSettings() (settings []string) {
	for name, value := range c.Services["corral"].Environment {
		if name != "CORRAL_VALKEY" {
			settings = append(settings, name+"="+value)
		}
	}
	return settings
}

func usePHPPackage(t *testing.T, release, addr string) string {
	t.Helper()
	app := t.TempDir()
	manifest := fmt.Sprintf(`{"repositories": [{"type": "artifact", "url": %q}, {"packagist.org": false}]}`, release)
	must(t, os.WriteFile(app+"/composer.json", []byte(manifest), 0o600))
	run(t, app, "composer", "require", "--no-interaction", "--no-plugins", "--no-audit", "corral-cache/corral:"+version)
	expect(t, run(t, app, "vendor/bin/corral-listen", "--help"), "--namespace")
	return run(t, app, "php", "-r", `require 'vendor/autoload.php';
		$policy = new Corral\Policy(ttl: 600, codec: Corral\Codec::json());
		echo Corral\Client::connect($argv[1])->remember('k', $policy, fn () => 'built by PHP');`, addr)
}

func useNPMPackage(t *testing.T, release, addr string) string {
	t.Helper()
	app := t.TempDir()
	must(t, os.WriteFile(app+"/package.json", []byte("{}"), 0o600))
	run(t, app, "npm", "install", "--prefer-offline", "--no-audit", "--no-update-notifier", release+"/corral-cache-client-"+version+".tgz")
	return run(t, app, "node", "-e", `require('@corral-cache/client').connect(process.argv[1], { timeoutMs: 5000 })
		.fetch('k', { ttlMs: 600000 }, () => 'built by Node').then(console.log)`, addr)
}
