{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $provider := .Values.provider }}
{{- if not $facts.inGatewayPods -}}
apiVersion: v1
kind: Service
{{ include "payload-processor.metadata" (list . $facts.name .Release.Namespace) }}
  {{- if and $facts.sockets $provider.sidecar.serviceAnnotations }}
  annotations: {{ toJson $provider.sidecar.serviceAnnotations }}
  {{- end }}
spec:
  selector: {app: {{ quote $facts.name }}}
  {{- if $facts.sockets }}
  type: {{ $provider.sidecar.serviceType }}
  ports:
  {{- $scheme := ($provider.sidecar.tls).secretName | empty | ternary "http" "https" }}
  - {name: {{ $scheme }}, port: {{ $provider.sidecar.port }}, targetPort: http, appProtocol: {{ $scheme }}}
  {{- else }}
  type: ClusterIP
  ports:
  - name: grpc
    port: {{ $facts.port }}
    targetPort: {{ $facts.port }}
    appProtocol: {{ and (not $facts.tls) (has $provider.name (list "envoy-gateway" "none")) | ternary "kubernetes.io/h2c" "HTTP2" }}
  {{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
{{ include "payload-processor.metadata" (list . (print $facts.name "-metrics") $facts.podNamespace) }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- if $facts.inGatewayPods }}
    {{- include "payload-processor.envoyGatewayPodLabels" . | nindent 4 }}
    {{- else }}
    app: {{ quote $facts.name }}
    {{- end }}
  ports:
  - {name: http-metrics, port: {{ $facts.metricsPort }}, targetPort: {{ $facts.metricsPort }}}
