package emulator

import (
	"path"
	"regexp"
	"strings"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/iam/apiv1/iampb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var validInstanceName = regexp.MustCompile(`^projects/[^/]+/instances/[^/]+$`)

func checkInstanceName(name string) error {
	if !validInstanceName.MatchString(name) {
		return invalid("instance name %q must match %s", name, validInstanceName)
	}
	return nil
}

func (*database) getInstance(req *adminpb.GetInstanceRequest) (*adminpb.Instance, error) {
	instance := &adminpb.Instance{
		Name: req.Name, DisplayName: path.Base(req.Name), State: adminpb.Instance_READY, Type: adminpb.Instance_PRODUCTION,
	}
	return instance, checkInstanceName(req.Name)
}

// testInstancePermissions grants everything that is asked for.
func (*database) testInstancePermissions(
	req *iampb.TestIamPermissionsRequest,
) (*iampb.TestIamPermissionsResponse, error) {
	return &iampb.TestIamPermissionsResponse{Permissions: req.Permissions}, checkInstanceName(req.Resource)
}

func (db *database) getCluster(req *adminpb.GetClusterRequest) (*adminpb.Cluster, error) {
	all, err := db.listClusters(&adminpb.ListClustersRequest{Parent: instanceName(req.Name)})
	if err != nil {
		return nil, err
	}
	for _, c := range all.Clusters {
		if c.Name == req.Name {
			return c, nil
		}
	}
	return nil, status.Errorf(codes.NotFound, "cluster %q not found", req.Name)
}

func (db *database) listClusters(req *adminpb.ListClustersRequest) (*adminpb.ListClustersResponse, error) {
	in := db.instanceOf(req.Parent)
	project, _, _ := strings.Cut(in.name, "/instances/")
	reply := &adminpb.ListClustersResponse{}
	for _, id := range in.clusterIDs() {
		c := &adminpb.Cluster{
			Name:               in.name + "/clusters/" + id,
			Location:           project + "/locations/" + zone,
			State:              adminpb.Cluster_READY,
			ServeNodes:         1,
			DefaultStorageType: adminpb.StorageType_SSD,
		}
		if key := in.encryptionKey(); key != "" {
			c.EncryptionConfig = &adminpb.Cluster_EncryptionConfig{KmsKeyName: key}
		}
		reply.Clusters = append(reply.Clusters, c)
	}
	return reply, nil
}
