package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"
)

// certificates is one self-signed certificate for loopback, which serves as
// the authority's, the servers' and the clients'.
type certificates struct {
	certFile, keyFile string
	client            *tls.Config
}

func newCertificates(tb TB) *certificates {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(tb, err)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "corral testbed"},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(0, 1, 0),
		IPAddresses:           []net.IP{net.ParseIP(loopback)},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(tb, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(tb, err)

	dir := TempDir(tb)
	c := &certificates{certFile: filepath.Join(dir, "cert.pem"), keyFile: filepath.Join(dir, "key.pem")}
	must(tb, os.WriteFile(c.certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	must(tb, os.WriteFile(c.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))

	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	must(tb, err)
	c.client = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}
	c.client.RootCAs.AddCert(pair.Leaf)
	return c
}

func (c *certificates) config(port string) []string {
	return []string{
		"port 0", "tls-port " + port, "tls-replication yes", "tls-cluster yes",
		fmt.Sprintf("tls-cert-file %q", c.certFile),
		fmt.Sprintf("tls-key-file %q", c.keyFile),
		fmt.Sprintf("tls-ca-cert-file %q", c.certFile),
	}
}
