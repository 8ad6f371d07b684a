{{/*
The `folders` that `capture` plugins write to, without those on a volume of the user's, and the `bytes` that they may
hold, as JSON. They get a volume of their own: the config's folder is read-only, and captures must not fill the ledger's disk.
*/}}
{{- define "payload-processor.captures" -}}
{{- $config := include "payload-processor.customConfig" . | default "{}" | fromYaml }}
{{- $state := get (include "payload-processor.flags" . | fromJson) "state-dir" }}
{{- $folders := list }}
{{- $bytes := 0 }}
{{- range $config.plugins }}
  {{- $plugin := kindIs "map" . | ternary . (dict "type" .) }}
  {{- if regexMatch "^capture$|:Capture$" (toString $plugin.type) }}
    {{- $given := ($plugin.parameters).dir | default (print $state "/captures") | toString }}
    {{- $folder := isAbs $given | ternary $given (print "/config/" $given) | clean }}
    {{- if or (hasPrefix "~" $given) (has $folder (list "/" "/config" "/tmp" $state)) }}
      {{- fail (printf "capture needs a folder of its own, such as `dir: captures`, and not %q" $given) }}
    {{- end }}
    {{- $isMounted := false }}
    {{- range $.Values.payloadProcessor.extraVolumeMounts }}
      {{- $isMounted = or $isMounted (hasPrefix (print (clean .mountPath) "/") (print $folder "/")) }}
    {{- end }}
    {{- if not $isMounted }}
      {{- $folders = append $folders $folder }}
      {{- $most := ($plugin.parameters).maxBytes | default ($plugin.parameters).max_bytes | default "5Gi" }}
      {{- $bytes = include "payload-processor.text" $most | include "payload-processor.bytes" | add $bytes }}
    {{- end }}
  {{- end }}
{{- end }}
{{- dict "folders" $folders "bytes" (toString $bytes) | toJson }}
{{- end }}

{{/* A tenth more than the captures, for the file system. Kubernetes lets no claim shrink, so one that is larger stays so. */}}
{{- define "payload-processor.captureClaimSize" -}}
{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $needed := printf "%dGi" (divf (mulf $facts.captures.bytes 1.1) 1073741824 | ceil | int64) }}
{{- $found := lookup "v1" "PersistentVolumeClaim" $facts.podNamespace $facts.captureClaim | dig "spec" "resources" "requests" "storage" "0" }}
{{- gt (include "payload-processor.bytes" $found | int64) (include "payload-processor.bytes" $needed | int64) | ternary $found $needed }}
{{- end }}
