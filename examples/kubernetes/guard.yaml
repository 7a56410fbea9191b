# The guard, which must run for as long as any tenant is at switch-read. Delete it after finish.
# docs/kubernetes.md has the details.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: users-guard
spec:
  # Guards need no leader: a tenant that one has rolled back, the other leaves alone.
  replicas: 2
  selector:
    matchLabels: {app: users-guard}
  template:
    metadata:
      labels: {app: users-guard}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      serviceAccountName: btmigrate
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: users-guard}
      containers:
        - name: migratectl
          image: registry.example.com/migratectl:1
          command: [migratectl]
          args: [guard, --file=/etc/btmigrate/migration.yaml, "--metrics-listen=:9090", --log-format=json]
          envFrom:
            - secretRef: {name: btmigrate-alerts, optional: true}
          ports:
            - {name: metrics, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /metrics, port: 9090}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: migration, mountPath: /etc/btmigrate, readOnly: true}
      volumes:
        - name: migration
          configMap: {name: users-migration}
