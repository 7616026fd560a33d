apiVersion: apps/v1
kind: Deployment
metadata:
  name: renown-server
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: server
  template:
    metadata:
      labels:
        app.kubernetes.io/component: server
    spec:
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
      containers:
        - name: server
          image: renown
          args: [serve, --host=0.0.0.0, --port=8000]
          envFrom:
            - configMapRef: {name: renown-environment}
            - secretRef: {name: renown-credentials}
            - secretRef: {name: renown-tokens}
          env:
            - {name: NUMBA_CACHE_DIR, value: /tmp/numba}
          ports:
            - {name: http, containerPort: 8000}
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
          lifecycle:
            # Requests arrive until every node has removed the pod from the Service.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext: *restricted
          volumeMounts: *mounts
---
apiVersion: v1
kind: Service
metadata:
  name: renown-server
spec:
  selector:
    app.kubernetes.io/component: server
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: renown-server
spec:
  maxUnavailable: 1
  # During an outage of the store every server is unready, which must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: server
