package emulator

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// tablesPerPage is the size of a page if the request leaves it open. It is small, so that callers meet a second.
const tablesPerPage = 20

func (db *database) listTables(req *adminpb.ListTablesRequest) (*adminpb.ListTablesResponse, error) {
	view := cmp.Or(req.View, adminpb.Table_NAME_ONLY)
	if view != adminpb.Table_NAME_ONLY && view != adminpb.Table_REPLICATION_VIEW {
		return nil, invalid("tables are listed in NAME_ONLY or REPLICATION_VIEW, not in %v", view)
	}
	size, after, err := tablePage(req)
	if err != nil {
		return nil, err
	}
	db.mu.RLock()
	names := slices.Sorted(maps.Keys(db.tables))
	db.mu.RUnlock()
	names = slices.DeleteFunc(names, func(name string) bool {
		return name <= after || !strings.HasPrefix(name, req.Parent+"/tables/")
	})
	reply := &adminpb.ListTablesResponse{}
	if len(names) > size {
		names = names[:size]
		reply.NextPageToken = base64.URLEncoding.EncodeToString(fmt.Appendf(nil, "%d %s", size, names[size-1]))
	}
	for _, name := range names {
		described, err := db.getTable(&adminpb.GetTableRequest{Name: name, View: view})
		if err == nil {
			reply.Tables = append(reply.Tables, described)
		} else if status.Code(err) != codes.NotFound { // it was deleted meanwhile
			return nil, err
		}
	}
	return reply, nil
}

// tablePage returns the size of the page that req asks for, and the name after which it starts.
func tablePage(req *adminpb.ListTablesRequest) (size int, after string, err error) {
	if req.PageSize < 0 {
		return 0, "", invalid("page_size is negative")
	}
	if req.PageToken == "" {
		return cmp.Or(int(req.PageSize), tablesPerPage), "", nil
	}
	token, err := base64.URLEncoding.DecodeString(req.PageToken)
	if err == nil {
		_, err = fmt.Sscan(string(token), &size, &after)
	}
	if err != nil || size <= 0 || cmp.Or(int(req.PageSize), size) != size {
		return 0, "", invalid("%q is not a page token for this page_size", req.PageToken)
	}
	return size, after, nil
}
