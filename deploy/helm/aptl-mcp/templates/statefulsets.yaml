{{- range $name, $server := .Values.servers }}
{{- $this := dict "root" $ "name" $name "server" $server }}
{{- $auth := $.Values.auth }}
{{- $isChat := hasKey $server "chat" }}
---
# Even a server without shells is a StatefulSet, because each replica's record must outlive it.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "aptl.name" $this }}
  labels: {{- include "aptl.labels" $this | nindent 4 }}
spec:
  serviceName: {{ include "aptl.name" $this }}
  replicas: {{ include "aptl.replicas" $this }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "aptl.labels" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "aptl.labels" $this | nindent 8 }}
      annotations:
        checksum/settings: {{ list $auth.token $server.config | toJson | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # otherwise each start would make the record group-readable
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: aptl-mcp
          image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
          args:
            - {{ $isChat | ternary "chat" "serve" }}
            {{- range include "aptl.shipped" $this | mustFromJson }}
            - {{ quote . }}
            {{- end }}
            {{- if $server.config }}
            - /etc/aptl-mcp/config/config.json
            {{- end }}
            - --http=0.0.0.0:8000
            # The Service is of the type ClusterIP, and an Ingress must have TLS.
            - --protected-network
            - {{ include "aptl.hosts" $this | print "--allow-host=" | quote }}
            {{- range $.Values.allowOrigins }}
            - {{ print "--allow-origin=" . | quote }}
            {{- end }}
            {{- if $auth.accessSecret }}
            - --access-file=/etc/aptl-mcp/access/access.json
            {{- end }}
            {{- if $isChat }}
            {{- range $server.chat.tools }}
            - {{ print "--tool=" . | quote }}
            {{- end }}
            {{- if and $server.chat.allowWrites (not $server.readOnly) }}
            - --allow-writes
            {{- end }}
            {{- else }}
            {{- range $limit, $value := $.Values.limits }}
            - --max-{{ $limit }}={{ int $value }}
            {{- end }}
            {{- if $server.readOnly }}
            - --read-only
            {{- end }}
            {{- if $.Values.recordSessions }}
            - --record-sessions
            {{- end }}
            {{- end }}
          env:
            - name: APTL_STATE_DIR
              value: /state
            {{- if or $auth.token $auth.tokenSecret }}
            - name: {{ $isChat | ternary "AGENT_API_KEY" "APTL_MCP_TOKEN" }}
              valueFrom:
                secretKeyRef:
                  name: {{ $auth.tokenSecret | default (print $.Release.Name "-token") | quote }}
                  key: token
            {{- end }}
            {{- range $variable, $value := mergeOverwrite (deepCopy $.Values.env) ($server.env | default dict) }}
            {{- if eq $variable "APTL_STATE_DIR" }}
            {{- fail "env cannot set APTL_STATE_DIR, or the record and the host keys would leave their volume" }}
            {{- end }}
            - name: {{ quote $variable }}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
            {{- end }}
          {{- with $server.envSecret }}
          envFrom:
            - secretRef:
                name: {{ quote . }}
          {{- end }}
          ports:
            - name: http
              containerPort: 8000
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6 # a restart ends every shell
          readinessProbe:
            httpGet: {path: /ready, port: http}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources: {{- $server.resources | default $.Values.resources | toYaml | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
            {{- if $auth.accessSecret }}
            # Mounts the whole folder, because Kubernetes never updates a file mounted with subPath.
            - {name: access, mountPath: /etc/aptl-mcp/access, readOnly: true}
            {{- end }}
            {{- if $server.filesSecret }}
            - {name: files, mountPath: /etc/aptl-mcp/files, readOnly: true}
            {{- end }}
            {{- if $server.config }}
            - {name: config, mountPath: /etc/aptl-mcp/config, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- range $volume, $secret := dict "access" $auth.accessSecret "files" $server.filesSecret }}
        {{- with $secret }}
        - name: {{ $volume }}
          secret: {secretName: {{ quote . }}, defaultMode: 288} # 0440
        {{- end }}
        {{- end }}
        {{- if $server.config }}
        - name: config
          configMap: {name: {{ include "aptl.name" $this }}}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $.Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote $.Values.storage.size }}
{{- with $server.config }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "aptl.name" $this }}
  labels: {{- include "aptl.labels" $this | nindent 4 }}
data:
  config.json: {{ include "aptl.config" $this | quote }}
{{- end }}
{{- end }}
