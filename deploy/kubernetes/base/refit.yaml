apiVersion: batch/v1
kind: CronJob
metadata:
  name: renown-refit
spec:
  schedule: "0 3 1 * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # The Job fails if the new model predicts worse, and a retry would fit the same model.
      backoffLimit: 0
      podFailurePolicy:
        rules:
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget}]
      activeDeadlineSeconds: 21600
      template:
        metadata:
          labels:
            app.kubernetes.io/component: refit
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: tmp, emptyDir: {}}
            - {name: files, configMap: {name: renown-files}}
          initContainers:
            - name: copy-kernels
              image: renown
              command: [cp, -R, /home/renown/.cache/numba, /tmp]
              resources:
                limits: {cpu: "1", memory: 128Mi}
              securityContext: &restricted
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts: &mounts
                - {name: tmp, mountPath: /tmp}
                - {name: files, mountPath: /etc/renown, readOnly: true}
            - name: fit
              image: renown
              args: [fit, --from-store=$(RENOWN_STORE), --hold-out=14, --out=/tmp/model.json]
              envFrom: &sources
                - configMapRef: {name: renown-environment}
                - secretRef: {name: renown-credentials}
              env: &variables
                - {name: NUMBA_CACHE_DIR, value: /tmp/numba}
              resources: &resources
                requests: {cpu: "1", memory: 2Gi}
                limits: {cpu: "2", memory: 4Gi}
              securityContext: *restricted
              volumeMounts: *mounts
          containers:
            - name: activate
              image: renown
              args: [model, activate, /tmp/model.json, --if-no-worse, --yes]
              envFrom: *sources
              env: *variables
              resources: *resources
              securityContext: *restricted
              volumeMounts: *mounts
