# Takes one tenant from pending to switch-read or, given the migration's name as `confirm`, on to
# stop-write, which cannot be undone. Every step is safe to repeat, and none takes up a tenant that a
# person or the guard has rolled back, until it is released.
#
#   kubectl apply -f role.yaml
#   argo submit workflow.yaml -p tenant=acme
#   argo submit workflow.yaml -p tenant=acme -p confirm=users
#
# docs/kubernetes.md has the details.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: users-migration-
spec:
  entrypoint: migrate
  serviceAccountName: btmigrate
  arguments:
    parameters:
      - {name: tenant, value: acme}
      - {name: confirm, value: ""}
      - {name: image, value: "registry.example.com/migratectl:1"}
  volumes:
    - name: migration
      configMap: {name: users-migration}
  templates:
    - name: migrate
      steps:
        - - name: to-replicate
            template: advance
            arguments: {parameters: [{name: stage, value: replicate}]}
        - - name: start-backfill
            template: start
            arguments: {parameters: [{name: job, value: backfill}]}
        - - name: await-backfill
            template: await
            arguments: {parameters: [{name: job, value: backfill}]}
        - - name: to-verify
            template: advance
            arguments: {parameters: [{name: stage, value: verify}]}
        - - name: start-sweep
            template: start
            arguments: {parameters: [{name: job, value: verify}]}
        - - name: await-sweep
            template: await
            arguments: {parameters: [{name: job, value: verify}]}
        - - name: guard
            template: guard
        - - name: to-switch-read
            template: advance
            arguments: {parameters: [{name: stage, value: switch-read}]}
        - - name: stop-write
            template: stop-write
            when: "'{{workflow.parameters.confirm}}' != ''"

    # Only a sweep that begins after the final soak counts, and only for a day.
    - name: stop-write
      steps:
        - - name: await-final-soak
            template: await-final-soak
        - - name: final-sweep
            template: final-sweep
        - - name: to-stop-write
            template: advance
            arguments: {parameters: [{name: stage, value: stop-write}]}

    # Days may pass in one step, so each goes on after a failure, a crash or the loss of its pod. The codes here
    # end the workflow: a refusal, differences, a timeout, bad usage and rows that failed.
    - name: await-final-soak
      retryStrategy: &resume
        limit: "20"
        retryPolicy: Always
        expression: '!(lastRetry.exitCode in ["3", "4", "5", "64", "65"])'
        backoff: {duration: 30s}
      container:
        image: "{{workflow.parameters.image}}"
        command: [migratectl]
        args: [wait, --final-soak, --detailed-exit-codes,
               --file=/etc/btmigrate/migration.yaml, --, "{{workflow.parameters.tenant}}"]
        volumeMounts: [{name: migration, mountPath: /etc/btmigrate}]

    # Exit code 4 means that something has written behind the proxy, and a person has to find out what.
    - name: final-sweep
      retryStrategy: *resume
      container:
        image: "{{workflow.parameters.image}}"
        command: [migratectl]
        args: [verify, --rate=200MB, --sla=12h, --log-format=json, --detailed-exit-codes,
               --file=/etc/btmigrate/migration.yaml, --, "{{workflow.parameters.tenant}}"]
        envFrom: [{secretRef: {name: btmigrate-alerts, optional: true}}]
        volumeMounts: [{name: migration, mountPath: /etc/btmigrate}]

    - name: advance
      inputs: {parameters: [{name: stage}]}
      # --wait waits out a soak of any length, and never undoes a rollback.
      retryStrategy: *resume
      container:
        image: "{{workflow.parameters.image}}"
        command: [migratectl]
        args: [advance, "--to={{inputs.parameters.stage}}", --wait, "--confirm={{workflow.parameters.confirm}}",
               --detailed-exit-codes, --file=/etc/btmigrate/migration.yaml, --, "{{workflow.parameters.tenant}}"]
        volumeMounts: [{name: migration, mountPath: /etc/btmigrate}]

    # The workers are a Job of their own, so that Kubernetes replaces them and they can be scaled.
    - name: start
      inputs: {parameters: [{name: job}]}
      resource:
        action: create
        setOwnerReference: true
        manifest: |
          apiVersion: batch/v1
          kind: Job
          metadata:
            generateName: "users-{{inputs.parameters.job}}-"
          spec:
            parallelism: 4
            backoffLimit: 12
            podFailurePolicy:
              rules:
                - action: Ignore
                  onPodConditions: [{type: DisruptionTarget}]
                - action: FailJob
                  onExitCodes: {containerName: migratectl, operator: In, values: [3, 4, 5, 64, 65]}
            template:
              spec:
                restartPolicy: Never
                serviceAccountName: btmigrate
                terminationGracePeriodSeconds: 60
                containers:
                  - name: migratectl
                    image: "{{workflow.parameters.image}}"
                    command: [migratectl]
                    args: ["{{inputs.parameters.job}}", --rate=200MB, --sla=12h, --log-format=json, --detailed-exit-codes,
                           --file=/etc/btmigrate/migration.yaml, --, "{{workflow.parameters.tenant}}"]
                    envFrom: [{secretRef: {name: btmigrate-alerts, optional: true}}]
                    volumeMounts: [{name: migration, mountPath: /etc/btmigrate}]
                volumes:
                  - name: migration
                    configMap: {name: users-migration}

    # It fails if the job does, if the job is left with no worker, or if the tenant is rolled back.
    - name: await
      inputs: {parameters: [{name: job}]}
      retryStrategy: *resume
      container:
        image: "{{workflow.parameters.image}}"
        command: [migratectl]
        args: [wait, "--job={{inputs.parameters.job}}", --timeout=48h, --detailed-exit-codes,
               --file=/etc/btmigrate/migration.yaml, --, "{{workflow.parameters.tenant}}"]
        volumeMounts: [{name: migration, mountPath: /etc/btmigrate}]

    # One guard serves every tenant, and outlives the workflow, as the tenant may stay at switch-read. Delete it
    # after finish.
    - name: guard
      resource:
        action: apply
        successCondition: status.readyReplicas > 0
        manifest: |
          apiVersion: apps/v1
          kind: Deployment
          metadata:
            name: users-workflow-guard
          spec:
            replicas: 2
            selector:
              matchLabels: {app: users-workflow-guard}
            template:
              metadata:
                labels: {app: users-workflow-guard}
              spec:
                serviceAccountName: btmigrate
                containers:
                  - name: migratectl
                    image: "{{workflow.parameters.image}}"
                    command: [migratectl]
                    args: [guard, --log-format=json, --file=/etc/btmigrate/migration.yaml]
                    envFrom: [{secretRef: {name: btmigrate-alerts, optional: true}}]
                    volumeMounts: [{name: migration, mountPath: /etc/btmigrate}]
                volumes:
                  - name: migration
                    configMap: {name: users-migration}
