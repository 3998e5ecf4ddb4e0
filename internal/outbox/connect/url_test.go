package connect

import (
	"net/url"
	"slices"
	"strings"
	"testing"
)

// Nothing here connects.

func TestURLsAreTakenAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string][2]string{
		"postgres://u:p@db/shop":                                 {"db:5432/shop", "p"},
		"PostgreSQL://u:a@b/c#d%e:f?@db:6432/shop?sslmode=allow": {"db:6432/shop", "a@b/c#d%e:f?"},
		"pgsql://u:a%40b%2F@[::1]:1/shop?serverVersion=16":       {"[::1]:1/shop", "a@b/"},
		"postgres:///shop?host=/run/db&user=a@b&password=c@d":    {"/run/db:5432/shop", "c@d"},
		"postgres://u@a,b/shop?search_path=sales":                {"a:5432/shop/sales", ""},
		"postgresql://u:p@db/shop?schema=sales":                  {"db:5432/shop/sales", "p"},
		"mysql://u:p+q r@db/shop?charset=utf8mb4&tls=true":       {"db:3306/shop", "p+q r"},
		"mariadb://u@db:1/shop?ssl-mode=VERIFY_IDENTITY":         {"db:1/shop", ""},
		"mysql://u@/shop?unix_socket=/run/db.sock":               {"/run/db.sock/shop", ""},
	} {
		t.Setenv("PGPORT", "")
		d, err := Open(text)
		if err != nil {
			t.Errorf("%s: %v", text, err)
			continue
		}
		d.Close()
		if a, _ := parseURL(text); d.String() != want[0] || a.password != want[1] {
			t.Errorf("%s is %s with the password %q, want %q", text, d, a.password, want)
		}
	}
	if got := SplitURLs("mysql://u:a, b@h/d,\r\n postgres://a,b/d"); !slices.Equal(got, []string{"mysql://u:a, b@h/d", "postgres://a,b/d"}) {
		t.Errorf("split into %q", got)
	}
}

func TestABadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for text, want := range map[string]string{
		"u:s3cret@tcp(db)/shop":                                  "must start with",
		"host=db password=s3cret":                                "must start with",
		"postgres://u:s3cret/shop":                               "not of the form",
		"postgres://u:1?a=s3cret@db/shop":                        "not of the form",
		"postgres://u:a@s3cret?x=y@db/shop":                      "not of the form",
		"postgres://u:s3cret@db/d?sslmode=on&sslpassword=s3cret": "sslmode",
		"postgres://u:s3cret@db:x/d":                             "not of the form",
		"mysql://u:s3cret@db":                                    "no database",
		"mysql://u:s3cret@db/d?ssl-mode=on":                      "ssl-mode",
		"mysql://u:s3cret@db/d?pass=s3cret":                      `"pass"`,
		"mysql://u:s3cret@db/d?ssl-ca=/none":                     "ssl-ca",
	} {
		if _, err := Open(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

// Whatever a pasted password holds, the URL is refused or no part of the password is in the rest.
func FuzzPassword(f *testing.F) {
	for _, seed := range []string{"", "a@b", "1/?a=b", "%zz#", "a@h/d?x=1&y", "?password=", "1?user=x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, password string) {
		const rest = "mysql://u@db:1/shop"
		if a, err := parseURL("mysql://u:" + password + "@db:1/shop"); err == nil && a.url.String() != rest {
			t.Errorf("%q left %s", password, a.url)
		}
		if a, err := parseURL("mysql://" + url.UserPassword("u", password).String() + "@db:1/shop"); err != nil || a.password != password {
			t.Errorf("%q, encoded, became %q, %v", password, a.password, err)
		}
	})
}
