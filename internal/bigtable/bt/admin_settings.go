package bt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/iam/apiv1/iampb"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
)

// Protect switches the table's deletion protection on or off, and returns when that shows.
func (a *TableAdmin) Protect(ctx context.Context, on bool) error {
	name := a.table.Name()
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	err := Do(AdminContext(ctx, "table.name", name), adminTimeout, func(ctx context.Context) error {
		op, err := a.client.UpdateTable(ctx, &adminpb.UpdateTableRequest{
			Table:      &adminpb.Table{Name: name, DeletionProtection: on},
			UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"deletion_protection"}},
		})
		return cmp.Or(err, status.ErrorProto(op.GetError()))
	})
	if err == nil {
		err = await(ctx, func() (bool, error) {
			table, err := a.Describe(ctx)
			return table.GetDeletionProtection() == on, err
		})
	}
	if err != nil {
		return fmt.Errorf("change the deletion protection of %s: %w", name, err)
	}
	return nil
}

// DropProtectedFamily is [TableAdmin.DropFamily] for a table that may have deletion protection, which
// forbids that. It is lifted for the moment and then put back, even if ctx has ended.
func (a *TableAdmin) DropProtectedFamily(ctx context.Context, name string) error {
	table, err := a.Describe(ctx)
	switch {
	case err != nil || table.ColumnFamilies[name] == nil:
		return err
	case !table.DeletionProtection:
		return a.DropFamily(ctx, name)
	}
	err = a.Protect(ctx, false)
	if err == nil {
		err = a.DropFamily(ctx, name)
	}
	return errors.Join(err, a.Protect(context.WithoutCancel(ctx), true))
}

// await asks until done, soon at first and then every few seconds.
func await(ctx context.Context, done func() (bool, error)) error {
	for pause := NewBackoff(firstPause, longestPause); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
	}
}

// DescribeFully is [TableAdmin.Describe] with the table's clusters and their encryption.
func (a *TableAdmin) DescribeFully(ctx context.Context) (*adminpb.Table, error) {
	return a.describe(ctx, adminpb.Table_FULL)
}

// Policy reads the table's own IAM policy.
func (a *TableAdmin) Policy(ctx context.Context) (*iampb.Policy, error) {
	req := &iampb.GetIamPolicyRequest{Resource: a.table.Name()}
	return Retry(AdminContext(ctx, "resource", req.Resource),
		30*time.Second, func(ctx context.Context) (*iampb.Policy, error) {
			return a.client.GetIamPolicy(ctx, req)
		})
}

// Replicate returns when every cluster has each write that the table had taken when it was called, and
// with boost set, when Data Boost sees them too. It calls slow once if that is not so at once.
func (a *TableAdmin) Replicate(ctx context.Context, boost bool, slow func()) error {
	const patience = 30 * time.Second
	name := a.table.Name()
	ctx = AdminContext(ctx, "name", name)
	token, err := Retry(ctx, patience, func(ctx context.Context) (*adminpb.GenerateConsistencyTokenResponse, error) {
		return a.client.GenerateConsistencyToken(ctx, &adminpb.GenerateConsistencyTokenRequest{Name: name})
	})
	requests := []*adminpb.CheckConsistencyRequest{{Name: name, ConsistencyToken: token.GetConsistencyToken()}}
	if boost {
		mode := &adminpb.CheckConsistencyRequest_DataBoostReadLocalWrites{
			DataBoostReadLocalWrites: &adminpb.DataBoostReadLocalWrites{},
		}
		requests = append(requests, &adminpb.CheckConsistencyRequest{
			Name: name, ConsistencyToken: token.GetConsistencyToken(), Mode: mode,
		})
	}
	slow = sync.OnceFunc(slow)
	for i := 0; i < len(requests) && err == nil; i++ {
		err = await(ctx, func() (bool, error) {
			res, err := Retry(ctx, patience, func(ctx context.Context) (*adminpb.CheckConsistencyResponse, error) {
				return a.client.CheckConsistency(ctx, requests[i])
			})
			if err == nil && !res.Consistent {
				slow()
			}
			return res.GetConsistent(), err
		})
	}
	if err != nil {
		return fmt.Errorf("wait for the replication of %s: %w", name, err)
	}
	return nil
}
