package connect

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	driver "github.com/go-sql-driver/mysql"

	"github.com/corral-cache/corral/internal/outbox"
)

func openMySQL(a address) (*outbox.Database, error) {
	config := driver.NewConfig()
	config.User, config.Passwd, config.DBName = a.url.User.Username(), a.password, strings.TrimPrefix(a.url.Path, "/")
	if config.DBName == "" {
		return nil, errors.New("the URL names no database")
	}
	host := cmp.Or(a.url.Hostname(), "localhost")
	config.Net, config.Addr = "tcp", net.JoinHostPort(host, cmp.Or(a.url.Port(), "3306"))
	options, err := mysqlOptions(a.url.Query())
	if err != nil {
		return nil, err
	}
	if socket := options["socket"]; socket != "" {
		config.Net, config.Addr = "unix", socket
	}
	if config.TLS, config.AllowFallbackToPlaintext, err = mysqlTLS(host, options); err != nil {
		return nil, err
	}
	config.Timeout, config.Logger = connectTime, &driver.NopLogger{}
	// The first two end a relay that froze between statements, or while it was sent rows.
	seconds := strconv.Itoa(int(outbox.AbandonTime.Seconds()))
	config.Params = map[string]string{"wait_timeout": seconds, "net_write_timeout": seconds, "innodb_lock_wait_timeout": seconds, "autocommit": "1"}
	connector, err := driver.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return outbox.MySQL(sql.OpenDB(connector), config.Addr+"/"+config.DBName), nil
}

// mysqlOptions gives one name to the spellings of the mysql client, Connector/J and go-sql-driver.
func mysqlOptions(query url.Values) (map[string]string, error) {
	options := map[string]string{}
	for name := range query {
		switch plain := strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(name)); plain {
		case "sslmode", "sslca", "sslcert", "sslkey", "socket":
			options[plain] = query.Get(name)
		case "tls", "ssl":
			options["sslmode"] = query.Get(name)
		case "unixsocket":
			options["socket"] = query.Get(name)
		case "parsetime", "loc", "collation":
			// An application's URL may have these, which do not matter here.
		default:
			return nil, fmt.Errorf("the URL's option %q is none of ssl-mode, ssl-ca, ssl-cert, ssl-key and socket", name)
		}
	}
	return options, nil
}

func mysqlTLS(host string, options map[string]string) (config *tls.Config, optional bool, err error) {
	config = &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	mode := "preferred"
	if path := options["sslca"]; path != "" {
		mode, config.RootCAs = "verify_ca", x509.NewCertPool()
		authorities, err := os.ReadFile(path)
		if err != nil {
			return nil, false, fmt.Errorf("ssl-ca: %w", err)
		}
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, false, fmt.Errorf("ssl-ca: %s has no certificate", path)
		}
	}
	if options["sslcert"]+options["sslkey"] != "" {
		pair, err := tls.LoadX509KeyPair(options["sslcert"], options["sslkey"])
		if err != nil {
			return nil, false, fmt.Errorf("ssl-cert and ssl-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	switch mode = strings.ToLower(cmp.Or(options["sslmode"], mode)); strings.ReplaceAll(mode, "-", "_") {
	case "disabled", "disable", "false":
		return nil, false, nil
	case "preferred", "prefer":
		config.InsecureSkipVerify, optional = true, true
	case "required", "require", "skip_verify":
		config.InsecureSkipVerify = true
	case "verify_ca":
		config.InsecureSkipVerify, config.VerifyConnection = true, signedBy(config.RootCAs)
	case "verify_identity", "verify_full", "true":
	default:
		return nil, false, fmt.Errorf("ssl-mode: %q is none of disabled, preferred, required, verify_ca and verify_identity", mode)
	}
	return config, optional, nil
}

// signedBy checks a server's certificate, but not the name in it.
func signedBy(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		return err
	}
}
