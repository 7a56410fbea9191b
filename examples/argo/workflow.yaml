# Takes one tenant from pending to switch-read or, given the migration's name as `confirm`, on to
# stop-write, which cannot be undone. Every step is safe to repeat, and none takes up a tenant that a
# person or the guard has rolled back, until it is released.
#
#   kubectl create configmap users-migration --from-file=migration.yaml
#   argo submit workflow.yaml -p tenant=acme
#   argo submit workflow.yaml -p tenant=acme -p confirm=users
#
# Supply an image that holds migratectl, and a service account that may use the tables and create
# Jobs. docs/workers.md has the details.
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

    - name: await-final-soak
      container:
        image: "{{workflow.parameters.image}}"
        command: [migratectl]
        args: [wait, --final-soak, --file=/etc/btmigrate/migration.yaml, --, "{{workflow.parameters.tenant}}"]
        volumeMounts: [{name: migration, mountPath: /etc/btmigrate}]

    # Exit code 1 is an interruption or a failure, after which the sweep resumes. Exit code 4 must end
    # the workflow: something has written behind the proxy, and a person has to find out what.
    - name: final-sweep
      retryStrategy:
        limit: "12"
        expression: lastRetry.exitCode == "1"
      container:
        image: "{{workflow.parameters.image}}"
        command: [migratectl]
        args: [verify, --rate=200MB, --sla=12h, --log-format=json,
               --file=/etc/btmigrate/migration.yaml, --, "{{workflow.parameters.tenant}}"]
        envFrom: [{secretRef: {name: btmigrate-alert-env, optional: true}}]
        volumeMounts: [{name: migration, mountPath: /etc/btmigrate}]

    - name: advance
      inputs: {parameters: [{name: stage}]}
      # Exit code 3 is a gate that is still shut, such as the soak time. Without --unattended a retry
      # would undo a rollback.
      retryStrategy:
        limit: "30"
        expression: lastRetry.exitCode == "3"
        backoff: {duration: 1m}
      container:
        image: "{{workflow.parameters.image}}"
        command: [migratectl]
        args: [advance, "--to={{inputs.parameters.stage}}", --unattended, "--confirm={{workflow.parameters.confirm}}",
               --file=/etc/btmigrate/migration.yaml, --, "{{workflow.parameters.tenant}}"]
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
            template:
              spec:
                restartPolicy: Never
                serviceAccountName: btmigrate
                terminationGracePeriodSeconds: 60
                containers:
                  - name: migratectl
                    image: "{{workflow.parameters.image}}"
                    command: [migratectl]
                    args: ["{{inputs.parameters.job}}", --rate=200MB, --sla=12h, --log-format=json,
                           --file=/etc/btmigrate/migration.yaml, --, "{{workflow.parameters.tenant}}"]
                    envFrom: [{secretRef: {name: btmigrate-alert-env, optional: true}}]
                    volumeMounts: [{name: migration, mountPath: /etc/btmigrate}]
                volumes:
                  - name: migration
                    configMap: {name: users-migration}

    # It fails if the job does, if the job is left with no worker, or if the tenant is rolled back.
    - name: await
      inputs: {parameters: [{name: job}]}
      container:
        image: "{{workflow.parameters.image}}"
        command: [migratectl]
        args: [wait, "--job={{inputs.parameters.job}}", --timeout=48h, --file=/etc/btmigrate/migration.yaml, --, "{{workflow.parameters.tenant}}"]
        volumeMounts: [{name: migration, mountPath: /etc/btmigrate}]
