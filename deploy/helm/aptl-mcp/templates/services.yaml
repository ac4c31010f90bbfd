{{- range $name, $server := .Values.servers }}
{{- $this := dict "root" $ "name" $name "server" $server }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "aptl.name" $this }}
  labels: {{- include "aptl.labels" $this | nindent 4 }}
spec:
  selector: {{- include "aptl.labels" $this | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
{{- if $.Values.ingress.domain }}
{{- $host := printf "%s.%s" $name $.Values.ingress.domain }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "aptl.name" $this }}
  labels: {{- include "aptl.labels" $this | nindent 4 }}
  annotations: {{- toYaml $.Values.ingress.annotations | nindent 4 }}
spec:
  {{- with $.Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      secretName: {{ quote $.Values.ingress.tlsSecret }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: {{ hasKey $server "chat" | ternary "/v1" "/mcp" }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "aptl.name" $this }}
                port: {name: http}
          {{- if not (hasKey $server "chat") }}
          # After a 401, an MCP client tries OAuth here, and learns that its token is wrong.
          - path: /register
            pathType: Exact
            backend:
              service:
                name: {{ include "aptl.name" $this }}
                port: {name: http}
          {{- end }}
{{- end }}
{{- end }}
