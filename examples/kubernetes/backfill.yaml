# A backfill shared by four pods. For a sweep, replace "backfill" by "verify".
# docs/kubernetes.md has the details.
apiVersion: batch/v1
kind: Job
metadata:
  name: users-backfill
spec:
  # Every pod runs the same command, and they share out the work through the control table. With no
  # "completions", Kubernetes starts no more pods once one has succeeded.
  parallelism: 4
  backoffLimit: 12
  podFailurePolicy:
    rules:
      # A pod that was evicted or preempted is replaced, and its work resumed.
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
      # A refusal, differences, --timeout, bad usage and rows that failed: another pod would do no better.
      # Code 2 is not among them, as with --detailed-exit-codes it means a crash.
      - action: FailJob
        onExitCodes: {containerName: migratectl, operator: In, values: [3, 4, 5, 64, 65]}
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: btmigrate
      # Time to finish the writes in flight and save the checkpoints.
      terminationGracePeriodSeconds: 60
      containers:
        - name: migratectl
          image: registry.example.com/migratectl:1
          command: [migratectl]
          args:
            - backfill
            - acme
            - globex
            - --file=/etc/btmigrate/migration.yaml
            - --rate=200MB # for all four together
            - --sla=12h
            - --timeout=24h
            - --log-format=json
            - --detailed-exit-codes
          envFrom:
            - secretRef: {name: btmigrate-alerts, optional: true}
          env:
            - name: DD_AGENT_HOST
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          resources:
            requests: {cpu: "2", memory: 256Mi}
            limits: {memory: 1Gi} # room for very large rows
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: migration, mountPath: /etc/btmigrate, readOnly: true}
      volumes:
        - name: migration
          configMap: {name: users-migration}
