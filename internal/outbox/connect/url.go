package connect

import (
	"errors"
	"net/url"
	"regexp"
	"strings"
)

// address is a database's URL, with the password kept apart so that no error can quote it.
type address struct {
	url      *url.URL
	password string
}

var (
	queryStart = regexp.MustCompile(`\?[A-Za-z_-]+=`)
	// credentials are the options whose values may have an @.
	credentials = regexp.MustCompile(`[?&](?:user|password|sslpassword)=[^&]*`)
	// nextURL is the gap between two URLs in one setting.
	nextURL = regexp.MustCompile(`(?i)[\s,]+((?:postgres|postgresql|pgsql|mysql|mariadb)://)`)

	errScheme = errors.New("the URL must start with postgres://, postgresql://, mysql:// or mariadb://")
	errURL    = errors.New("the URL is not of the form SCHEME://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE; percent-encode any ? in the password, and any @ in an option")
)

// SplitURLs returns the URLs of a setting that has several, between commas or white space.
func SplitURLs(text string) []string {
	return strings.Split(nextURL.ReplaceAllString(text, "\x00$1"), "\x00")
}

// parseURL also takes a password as people paste it, with @, /, # or a lone % in it.
func parseURL(text string) (address, error) {
	scheme, rest, found := strings.Cut(text, "://")
	switch strings.ToLower(scheme) {
	case "postgres", "postgresql", "pgsql":
		scheme = "postgres"
	case "mysql", "mariadb":
		scheme = "mysql"
	default:
		found = false
	}
	if !found {
		return address{}, errScheme
	}
	query := len(rest)
	if at := queryStart.FindStringIndex(rest); at != nil {
		query = at[0]
	}
	at := strings.LastIndexByte(rest[:query], '@')
	parsed, err := url.Parse(scheme + "://" + rest[at+1:])
	// An @ further on may end a password whose start would be taken for the host.
	doubtful := rest[query:]
	if at < 0 && !strings.Contains(rest[:query], ":") {
		doubtful = credentials.ReplaceAllString(doubtful, "")
	}
	if err != nil || parsed.Fragment != "" || strings.Contains(doubtful, "@") {
		return address{}, errURL
	}
	options, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return address{}, errURL
	}
	user, password, _ := strings.Cut(rest[:max(at, 0)], ":")
	user, password = unescape(user), unescape(password)
	if options.Has("user") {
		user = options.Get("user")
	}
	if options.Has("password") {
		password = options.Get("password")
	}
	// Doctrine's and Laravel's URLs have the last two, which say nothing about the connection.
	for _, name := range []string{"user", "password", "serverVersion", "charset"} {
		options.Del(name)
	}
	if parsed.RawQuery = options.Encode(); user != "" {
		parsed.User = url.User(user)
	}
	return address{parsed, password}, nil
}

func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}
