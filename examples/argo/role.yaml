# What the workflow's account needs in its namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: btmigrate-workflow
rules:
  - {apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [create, patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get]}
  - {apiGroups: [apps], resources: [deployments], verbs: [create, get, list, patch, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: btmigrate-workflow
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: btmigrate-workflow}
subjects:
  - {kind: ServiceAccount, name: btmigrate}
