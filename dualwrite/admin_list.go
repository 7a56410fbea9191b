package dualwrite

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
)

// hasTablesIn reports whether a migration adds to an instance's tables, or stands in for one of them.
func (p *Proxy) hasTablesIn(instance string) bool {
	return slices.ContainsFunc(p.engines, func(e *engine) bool {
		return slices.ContainsFunc(e.allTables(), func(t config.Table) bool { return t.InstanceName() == instance })
	})
}

// listTables lists an instance as it would be without the migrations, in the order of the names. It cuts its own
// pages from the whole list, which Bigtable limits to a thousand tables.
func (p *Proxy) listTables(ctx context.Context, req *adminpb.ListTablesRequest) (proto.Message, error) {
	size, after, err := pageOf(req)
	if err != nil {
		return nil, err
	}
	tables, err := p.applicationTables(ctx, req)
	if err != nil {
		return nil, err
	}
	reply := &adminpb.ListTablesResponse{}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(tables)), func(name string) bool { return name <= after })
	if size > 0 && len(names) > size {
		names = names[:size]
		reply.NextPageToken = fmt.Sprintf("%d:%s", size, names[size-1])
	}
	for _, name := range names {
		table := tables[name]
		if e := p.byTable[name]; e != nil && req.View > adminpb.Table_NAME_ONLY {
			if table, err = (appTable{proxy: p, e: e, name: name}).describe(ctx, req.View); err != nil {
				return nil, err
			}
		}
		reply.Tables = append(reply.Tables, table)
	}
	return reply, nil
}

// pageOf returns the size of the page that req asks for, or zero for any, and the name after which it starts.
func pageOf(req *adminpb.ListTablesRequest) (size int, after string, err error) {
	size = int(req.PageSize)
	if size < 0 {
		return 0, "", status.Error(codes.InvalidArgument, "btmigrate: page_size is negative")
	}
	if req.PageToken == "" {
		return size, "", nil
	}
	number, after, _ := strings.Cut(req.PageToken, ":")
	earlier, err := strconv.Atoi(number)
	if err != nil || earlier <= 0 || first(after, 4) != req.Parent || cmp.Or(size, earlier) != earlier {
		return 0, "", status.Errorf(codes.InvalidArgument,
			"btmigrate: %q is no page token for this instance and page_size", req.PageToken)
	}
	return earlier, after, nil
}

// applicationTables returns an instance's tables by name. Those that the proxy serves have nothing but that.
func (p *Proxy) applicationTables(
	ctx context.Context, req *adminpb.ListTablesRequest,
) (map[string]*adminpb.Table, error) {
	tables := map[string]*adminpb.Table{}
	var missing error
	for token, more := "", true; more; more = token != "" {
		page := &adminpb.ListTablesResponse{}
		next := &adminpb.ListTablesRequest{Parent: req.Parent, View: req.View, PageToken: token}
		err := p.invokeAdmin(ctx, tableAdmin+"ListTables", next, page)
		if status.Code(err) == codes.NotFound { // the instance may have been deleted with the source
			missing = err
		} else if err != nil {
			return nil, err
		}
		for _, table := range page.Tables {
			// Bigtable may name the project by its number, and the request by its id.
			tables[req.Parent+"/tables/"+tableNamed(table.Name).Table] = table
		}
		token = page.NextPageToken
	}
	for _, e := range p.engines {
		for _, own := range e.ownTables() {
			delete(tables, own.Name())
		}
	}
	for name := range p.byTable {
		if first(name, 4) == req.Parent {
			tables[name] = &adminpb.Table{Name: name}
			missing = nil
		}
	}
	return tables, missing
}
