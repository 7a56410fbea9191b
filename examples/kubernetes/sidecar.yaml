# An application with the proxy as a native sidecar (Kubernetes 1.29 and later), which starts before the
# application and is stopped after it. docs/kubernetes.md has the details, and what older clusters need.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: checkout
  annotations:
    # Workload Identity. Beside the source, this account now needs the target, control and journal tables.
    iam.gke.io/gcp-service-account: checkout@my-project.iam.gserviceaccount.com
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
spec:
  replicas: 3
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      serviceAccountName: checkout
      # What the application needs to stop, and five seconds more for the proxy.
      terminationGracePeriodSeconds: 40
      initContainers:
        - name: btmigrate-proxy
          image: registry.example.com/btmigrate-proxy:1
          restartPolicy: Always
          command: [btmigrate-proxy]
          args:
            - --file=/etc/btmigrate/migration.yaml
            - --listen=127.0.0.1:8087
            - --health-listen=:8088
            - --metrics-listen=:9090
            - --service=checkout
            - --log-format=json
          env:
            - name: GOMEMLIMIT
              value: 900MiB
          ports:
            - {name: proxy-health, containerPort: 8088}
            - {name: proxy-metrics, containerPort: 9090}
          # The application starts once this has passed.
          startupProbe:
            httpGet: {path: /readyz, port: 8088}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: 8088}
          livenessProbe:
            httpGet: {path: /healthz, port: 8088}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 1Gi} # room for very large rows
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: migration, mountPath: /etc/btmigrate, readOnly: true}
      containers:
        - name: checkout
          image: registry.example.com/checkout:1
          env:
            # For the application only: the sidecar must reach the real service.
            - {name: BIGTABLE_EMULATOR_HOST, value: "127.0.0.1:8087"}
      volumes:
        - name: migration
          configMap: {name: users-migration}
