package probe

import (
	"context"
	"reflect"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

func schemaChanges(t *trial) {
	admin := t.scratch.Admin
	family := row.Family{Name: "passing"}
	t.must("adding a family", admin.AddFamily(t.ctx, family))
	t.write("row", set("c", 1000, "x"), bt.Set(family.Name, nil, 1000, nil))

	family.GC = row.GCRule{Union: []row.GCRule{{MaxVersions: 2}, {MaxAge: 30 * 24 * time.Hour}}}
	t.must("setting a GC rule", admin.SetGC(t.ctx, family))
	schema, err := admin.Schema(t.ctx)
	t.must("reading the schema", err)
	if got := schema.Family(family.Name); got == nil || !reflect.DeepEqual(got.GC, family.GC) {
		t.failf("the family %+v read back as %+v", family, got)
	}

	t.must("dropping a family", admin.DropFamily(t.ctx, family.Name))
	t.expect("after its other family was dropped", "row", "d:c@1000=x")
}

// deletionProtection tries the family first: if that is not protected, the table may not be either,
// and the probes that follow need it.
func deletionProtection(t *trial) {
	const family = "protected"
	t.must("adding a family", t.scratch.Admin.AddFamily(t.ctx, row.Family{Name: family}))
	t.must("protecting the table", t.scratch.Admin.Protect(t.ctx, true))
	switch {
	case t.scratch.Admin.DropFamily(t.ctx, family) == nil:
		t.failf("a protected table lost a family")
	case t.scratch.Delete(t.ctx) == nil:
		t.failf("a protected table was deleted")
	}
	t.must("lifting the protection", t.scratch.Admin.Protect(t.ctx, false))
	t.must("dropping a family once the protection was lifted", t.scratch.Admin.DropFamily(t.ctx, family))
}

func consistencyToken(t *trial) {
	// Replication may take minutes without being broken.
	const patience, poll = time.Minute, time.Second
	t.write("row", set("c", 1000, "x"))
	client := t.scratch.Client
	ctx := t.scratch.Routed(t.ctx)
	name := t.table.Name
	began := time.Now()
	var token string
	t.must("asking for a token", bt.Do(ctx, patience, func(ctx context.Context) error {
		res, err := client.GenerateConsistencyToken(ctx, &adminpb.GenerateConsistencyTokenRequest{Name: name})
		token = res.GetConsistencyToken()
		return err
	}))
	for time.Since(began) < patience {
		var consistent bool
		t.must("checking the token", bt.Do(ctx, patience, func(ctx context.Context) error {
			req := &adminpb.CheckConsistencyRequest{Name: name, ConsistencyToken: token}
			res, err := client.CheckConsistency(ctx, req)
			consistent = res.GetConsistent()
			return err
		}))
		if consistent {
			t.notef("after %v", time.Since(began).Round(time.Millisecond))
			return
		}
		if err := bt.Sleep(t.ctx, poll); err != nil {
			t.must("waiting for the token", err)
			return
		}
	}
	t.warnf("replication had not caught up after %v, and each proving sweep waits for it", patience)
}
