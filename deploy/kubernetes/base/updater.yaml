apiVersion: apps/v1
kind: Deployment
metadata:
  name: renown-updater
spec:
  replicas: 1 # up to one for each input partition
  # An updater refuses to join others that have different topics, and a new release may migrate
  # the store. Events wait in Kafka meanwhile.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/component: updater
  template:
    metadata:
      labels:
        app.kubernetes.io/component: updater
    spec:
      # A Service named renown or renown-* would set RENOWN_* variables.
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
        # Numba needs a writable cache. Without the image's kernels, each pod would compile them.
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
      containers:
        - name: updater
          image: renown
          args: [run, --config=/etc/renown/renown.toml, "--metrics=0.0.0.0:9464"]
          envFrom:
            - configMapRef: {name: renown-environment}
            - secretRef: {name: renown-credentials}
          env:
            - {name: NUMBA_CACHE_DIR, value: /tmp/numba}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext: *restricted
          volumeMounts: *mounts
