# An overlay supplies the image, and the ConfigMaps renown-environment and renown-files: see
# ../example. The Secrets renown-credentials and renown-tokens are created separately.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - updater.yaml
  - server.yaml
  - refit.yaml
labels:
  - pairs:
      app.kubernetes.io/name: renown
    includeSelectors: true
