package emulator_test

import (
	"testing"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc/codes"
)

func TestTablesAreListedInPages(t *testing.T) {
	f := inMemory(t)
	f.ok(f.admin.CreateTable(f.ctx, "u"))
	admin := adminpb.NewBigtableTableAdminClient(f.Conn(""))
	req := &adminpb.ListTablesRequest{Parent: instanceName, PageSize: 1}
	page, err := admin.ListTables(f.ctx, req)
	f.ok(err)
	f.equal(len(page.Tables), 1)
	f.equal(page.Tables[0].Name, tableName)

	req.PageToken = page.NextPageToken
	req.PageSize = 2
	f.fails(codes.InvalidArgument, errOf(admin.ListTables(f.ctx, req)))
	req.PageSize = 0
	page, err = admin.ListTables(f.ctx, req)
	f.ok(err)
	f.equal(page.Tables[0].Name, instanceName+"/tables/u")
	f.equal(page.NextPageToken, "")
}
