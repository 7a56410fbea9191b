# The account of the guard and the jobs. With Workload Identity it needs no key: grant the roles of
# docs/runbook.md to
#
#   principal://iam.googleapis.com/projects/PROJECT_NUMBER/locations/global/workloadIdentityPools/PROJECT_ID.svc.id.goog/subject/ns/NAMESPACE/sa/btmigrate
#
# or to the Google service account that the annotation names, which must give this account
# roles/iam.workloadIdentityUser. A sidecar uses the account of its application's pod.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: btmigrate
  annotations:
    iam.gke.io/gcp-service-account: btmigrate@my-project.iam.gserviceaccount.com
