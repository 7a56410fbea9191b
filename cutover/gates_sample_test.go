package cutover_test

import (
	"errors"
	"testing"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestTheSampleFindsASmallTenantBehindASalt(t *testing.T) {
	opts := testbed.Options{Configure: func(cfg *config.Config) { cfg.Key = "{salt}#" + cfg.Key }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Fill(250, 1, "0#large", "1#vast")
		key := b.Fill(1, 1, "0#tiny")[0]
		b.App("app")
		b.Migrate(tenants.Verify, "tiny")
		b.Sweep("tiny")
		b.Delete(b.Table(testbed.Target), key)
		err := b.TryAdvance(tenants.SwitchRead, "tiny")
		if refusal, ok := errors.AsType[*tenants.Refusal](err); !ok || refusal.Gate != tenants.GateSample {
			t.Errorf("got %v, want the sample's refusal", err)
		}
	})
}
