package dualwrite

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
)

// TLSFiles names the PEM files of a sidecar that listens beyond loopback.
type TLSFiles struct {
	// Cert and Key are the sidecar's own. ClientCA holds the authorities that sign its clients' certificates.
	Cert, Key, ClientCA string
}

// Load returns a value for [Sidecar.TLS] that reads the files again for each new connection, so that they can be
// renewed. While they cannot be read, as in the middle of that, it goes by the last that could, and tells log if
// that is not nil.
func (f TLSFiles) Load(log *slog.Logger) (*tls.Config, error) {
	first, err := f.read()
	if err != nil {
		return nil, err
	}
	var last atomic.Pointer[tls.Config]
	last.Store(first)
	reloading := first.Clone()
	reloading.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		current, err := f.read()
		if err == nil {
			last.Store(current)
		} else if log != nil {
			log.Warn("the TLS files cannot be read, so the last good ones stay in use", "error", err)
		}
		return last.Load(), nil
	}
	return reloading, nil
}

func (f TLSFiles) read() (*tls.Config, error) {
	cert, err := tls.LoadX509KeyPair(f.Cert, f.Key)
	if err != nil {
		return nil, fmt.Errorf("the sidecar's certificate %s and key %s: %w", f.Cert, f.Key, err)
	}
	pem, err := os.ReadFile(f.ClientCA)
	if err != nil {
		return nil, fmt.Errorf("the clients' authority: %w", err)
	}
	authority := x509.NewCertPool()
	if !authority.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("the clients' authority: %s holds no PEM certificate", f.ClientCA)
	}
	return &tls.Config{
		Certificates: []tls.Certificate{cert},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    authority,
		MinVersion:   tls.VersionTLS12,
		// A resumed session would outlive the authority that admitted it.
		SessionTicketsDisabled: true,
	}, nil
}
