# Copy this directory, and edit it and renown.toml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: renown
resources:
  - ../base
images:
  - name: renown
    newName: registry.example.com/renown
    newTag: 0.3.0
configMapGenerator:
  # Variables of every container. Each option of the command has one.
  - name: renown-environment
    literals:
      - RENOWN_KAFKA=kafka.example.com:9093
      - RENOWN_STORE=rediss://renown@redis.example.com:6379
  # Files in /etc/renown. Add a certificate authority here, for RENOWN_KAFKA_CA_FILE.
  - name: renown-files
    files:
      - renown.toml
