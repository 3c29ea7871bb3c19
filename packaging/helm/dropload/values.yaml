image:
  # Required: where you pushed what packaging/build-image made.
  repository: ""
  # The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: the text of dropload.toml. The chart adds `shutdown_timeout` and the [http] table.
config: ""
# Control files and the like, by name. They appear beside dropload.toml, byte for byte if they come by --set-file.
files: {}
# An existing Secret. Each of its keys appears as /secrets/KEY, and changes to it need no restart.
secretName: ""

# Mounted at /drop in every replica. Give a ReadWriteMany claim, or an NFS export to make one for.
volume:
  existingClaim: ""
  nfs:
    server: ""
    path: /
    mountOptions: [hard, lookupcache=positive]

# Who the file server sees. There is no fsGroup, which could change the owner of every archived file.
user:
  uid: 65532
  gid: 65532
  supplementalGroups: []

# For an S3 source or store that logs in as the pod. dropload itself never calls the Kubernetes API.
serviceAccount:
  create: false
  # By default the release's name if it is created, and otherwise the namespace's default account.
  name: ""
  # Such as eks.amazonaws.com/role-arn.
  annotations: {}

# Each replica opens up to `pool_size` sessions.
replicas: 2
# How long loads get to finish at a stop. The pod's grace period is 10 s longer.
shutdownSeconds: 25

# Needs a metrics adapter: see docs/deploying.md.
autoscaling:
  enabled: false
  minReplicas: 1
  # A replica tries a wrong password twice, and Oracle locks an account at ten failures by default.
  maxReplicas: 4
  filesPerReplica: 50

# The status page shows file names and has no login, so the Service answers only for metrics and health checks.
# `kubectl port-forward` reaches the page either way.
statusPage:
  public: false

# These need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  # Also put on the PrometheusRule, for the Prometheus that selects by them.
  labels: {}
# The text of a rule file: --set-file prometheusRules=dashboards/rules.yml
prometheusRules: ""
# The address of your copy of the docs folder, for the rules' links to the runbook.
docsUrl: ""

resources:
  requests: {cpu: 250m, memory: 256Mi}
env: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
