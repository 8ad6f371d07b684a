payloadProcessor:
  # Names the objects, so it must differ between releases in one namespace.
  name: payload-processor
  replicas: 1
  # No image is published: build the Dockerfile and push it to your registry.
  image:
    registry: ""
    repository: payload-processor
    tag: ""  # the chart's appVersion
    pullPolicy: IfNotPresent
  imagePullSecrets: []
  port: 9004
  healthCheckPort: 9005
  # Watch LoRA ConfigMaps in every namespace.
  multiNamespace: false
  # Each becomes --key=value. Envoy's limits and timeouts, the probes and the pod's grace period follow them.
  flags:
    v: 3
  env: []
  envFrom: []

  # The processor's config, as a map or as text (--set-file). Helm sorts a map's keys; text stays as written.
  # Without one, the model and its base model are copied into headers.
  customConfig:
  # Secrets to mount. A config reads one as {file: /secrets/NAME/KEY}, and a rotation needs no restart.
  secrets: []
  state:
    # A Secret whose key `secret` all replicas share. Without one, the chart makes NAME-secret and keeps it.
    # Tools that only render the chart, such as Argo CD, need one.
    existingSecret: ""
    # For a ledger without Redis, the chart makes the claim NAME-state and keeps it.
    size: 1Gi
    storageClassName: ""  # empty is the cluster's default
    # In its place, a volume of your own for the state folder, such as {persistentVolumeClaim: {claimName: NAME}}.
    volume: {}
  # For `capture`, the chart makes the claim NAME-captures, of state.storageClassName, and keeps it. In its place, a volume
  # of your own. Several replicas need one, such as {persistentVolumeClaim: {claimName: NAME}} with ReadWriteMany.
  captureVolume: {}
  # Python modules for `type: module:Class`.
  customPlugins:
    files: {}  # file name: source
    existingConfigMap: ""
    # Images that hold installed plugins and their dependencies, and a `cp` to copy them out with.
    images: []  # {image: NAME}, optionally with another `path` than /plugins, and a `pullPolicy`
  # Both end up in /config/models.json, for model-config-datasource.
  listModels: []
  models: {}

  tracing:
    enabled: false
    otelServiceName: inference.llm-d.ai/inference-payload-processor
    otelExporterEndpoint: http://localhost:4317
    sampling:
      sampler: parentbased_traceidratio
      samplerArg: "0.1"

  # Enough for one worker, which may hold 512 MiB of bodies (--max-held-bytes).
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 2Gi}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    runAsNonRoot: true
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  serviceAccountAnnotations: {}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  extraVolumes: []
  extraVolumeMounts: []

inferenceGateway:
  # A Gateway in the release's namespace.
  name: inference-gateway
  # The Gateway admits only your clients. With provider keys, the chart needs this or client-keys in the config.
  authenticates: false

provider:
  name: none  # sidecar, envoy-gateway, istio, gke or none
  # buffered: the request is buffered, and the response is sent over only when a plugin needs it.
  # full-duplex: both are always streamed through, as with llm-d. gke is always full-duplex.
  bodyMode: buffered
  messageTimeout: ""  # two seconds above --hook-timeout; on gke 1s
  supportedEvents:
    requestHeaders: true
    requestBody: true
    requestTrailers: true
    responseHeaders: true
    responseBody: true
    responseTrailers: true

  sidecar:
    image: envoyproxy/envoy:v1.40.2  # needs bash, for draining
    port: 8080
    healthPort: 8081
    adminPort: 9901  # on loopback
    tls:
      # A Secret with tls.crt and tls.key. `port` then takes only TLS, and a renewal needs no restart.
      secretName: ""
    serviceType: ClusterIP
    serviceAnnotations: {}
    # Where requests go that no `translate` backend claims: the first route that matches, or else `upstream`.
    routes: []  # {model: NAME, url: URL}, optionally with another `header` than x-gateway-model-name
    upstream: ""
    # Envoy filters that run before the processor, such as authentication, and clusters that they need.
    httpFilters: []
    extraClusters: []
    # The public authorities, as a path in Envoy's container. Add a private one as SSL_CERT_FILE in payloadProcessor.env.
    trustedCaFile: /etc/ssl/certs/ca-certificates.crt
    concurrency: 2
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 1Gi}

  envoyGateway:
    # Where Envoy Gateway puts the Gateway's pods.
    proxyNamespace: envoy-gateway-system
    # Run the processor in those pods. The Gateway must name the chart's EnvoyProxy in its parametersRef.
    inGatewayPods: false
    # More of that EnvoyProxy's spec, such as replicas. The chart also makes one for keys, budgets or a cache.
    envoyProxy: {}
    # With those, refuse a Gateway whose EnvoyProxy does not put the processor after authorization.
    guardFilterOrder: true
    # A Gateway takes one ClientTrafficPolicy. If you have your own, copy the chart's settings into it.
    clientTrafficPolicy: true
    # Keepalive, idle connections and safe retries for each `translate` backend. A route takes one such policy.
    backendTrafficPolicy: true
    # Every hostname that your HTTPRoutes on this Gateway name.
    hostnames: []
    # With `translate` backends, refuse routes that would win over theirs and so receive their keys.
    guardRoutes: true
    # The processor sees only requests that match a route. This adds one for every path, with no backend.
    catchAllRoute: false

  istio:
    envoyFilter:
      # Empty: first in the chain, or with keys, budgets or a cache last, so that it follows authentication.
      operation: ""
      anchorSubFilter: ""
    trustedCaFile: /etc/ssl/certs/ca-certificates.crt

  gke:
    # A GCPRoutingExtension can change the route, but runs before authorization and never sees a response.
    # A GCPTrafficExtension cannot change the route, runs after authorization, and sees both.
    kind: GCPRoutingExtension
    # The load balancer's proxy-only subnet, for the NetworkPolicy. A config with a secret needs the real one.
    proxySubnets: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16]

networkPolicy:
  enabled: true
  # Lists of NetworkPolicy peers.
  gateway: []  # who reaches ext_proc; empty means the Gateway's pods
  clients: []  # who reaches the sidecar's Envoy; with provider keys, set this or use client-keys
  metrics: []  # who reaches the metrics port; empty means anyone

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetCPUUtilizationPercentage: 70

monitoring:
  # Service accounts that may read /metrics, as {name, namespace}.
  readers: []
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
