{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $values := .Values.payloadProcessor }}
{{- $podLabels := merge (include "payload-processor.labels" . | fromYaml) $values.podLabels }}
{{- /* Istio's sidecar would expect plain HTTP/2 on the ext_proc port, and refuse our own TLS. */}}
{{- if and (eq .Values.provider.name "istio") $facts.tls }}
  {{- if eq (get $podLabels "sidecar.istio.io/inject") "true" }}
    {{- fail "with Istio's sidecar in the pod, the mesh must do the TLS: set payloadProcessor.flags.secure-serving to false" }}
  {{- end }}
  {{- $_ := set $podLabels "sidecar.istio.io/inject" "false" }}
{{- end }}
{{- if not $facts.inGatewayPods -}}
apiVersion: apps/v1
kind: Deployment
{{ include "payload-processor.metadata" (list . $facts.name .Release.Namespace) }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ $values.replicas }}
  {{- end }}
  selector:
    matchLabels: {app: {{ quote $facts.name }}}
  strategy:
    {{- if $facts.ownsVolume }}
    # A new pod on another node could not mount the volume of the ledger or the captures while the old one has it.
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
    {{- end }}
  template:
    metadata:
      labels:
        {{- toYaml $podLabels | nindent 8 }}
      annotations:
        {{- merge (dict) $values.podAnnotations (dict "kubectl.kubernetes.io/default-container" "payload-processor") | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $facts.account }}
      automountServiceAccountToken: false
      # A Service with our name would set PAYLOAD_PROCESSOR_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $facts.drainDelay $facts.gracePeriod 15 }}
      securityContext: {{ toJson $values.podSecurityContext }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app: {{ quote $facts.name }}}
      {{- if or $facts.sockets $values.customPlugins.images }}
      initContainers:
      {{- include "payload-processor.pluginContainers" . | nindent 6 }}
      {{- end }}
      {{- if $facts.sockets }}
      - {{ include "payload-processor.envoyConfigContainer" . | indent 8 | trim }}
      # As a native sidecar, the processor is ready before Envoy starts and is stopped after it.
      - {{ include "payload-processor.container" . | indent 8 | trim }}
      containers:
      - {{ include "payload-processor.envoyContainer" . | indent 8 | trim }}
      {{- else }}
      containers:
      - {{ include "payload-processor.container" . | indent 8 | trim }}
      {{- end }}
      volumes:
      {{- include "payload-processor.volumes" . | nindent 6 }}
      {{- if $facts.sockets }}
      {{- include "payload-processor.envoyVolumes" . | nindent 6 }}
      {{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "payload-processor.metadata" (list . $facts.name .Release.Namespace) }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: {{ quote $facts.name }}}
{{- end }}
{{- if .Values.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "payload-processor.metadata" (list . $facts.name .Release.Namespace) }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ quote $facts.name }}}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
  - type: ContainerResource
    containerResource:
      name: cpu
      container: payload-processor
      target: {type: Utilization, averageUtilization: {{ .Values.autoscaling.targetCPUUtilizationPercentage }}}
{{- end }}
{{- else if .Values.autoscaling.enabled }}
{{- fail "in the Gateway's pods the processor scales with them: set provider.envoyGateway.envoyProxy.provider.kubernetes.envoyHpa, not autoscaling" }}
{{- end }}
