{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $state := .Values.payloadProcessor.state | default dict }}
{{- $sizes := dict }}
{{- with $facts.stateClaim }}{{ $_ := set $sizes . ($state.size | default "1Gi") }}{{ end }}
{{- with $facts.captureClaim }}{{ $_ := set $sizes . (include "payload-processor.captureClaimSize" $) }}{{ end }}
{{- range $name, $size := $sizes }}
---
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "payload-processor.metadata" (list $ $name $facts.podNamespace) }}
  annotations:
    # It holds what was spent or captured, so it outlives a rollback and an uninstall too.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $state.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $size }}}
{{- end }}
