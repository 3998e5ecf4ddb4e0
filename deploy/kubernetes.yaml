# Needs an image built from deploy/Dockerfile, and two secrets:
#   kubectl create secret generic corral --from-file=valkey-url --from-file=tokens
#   kubectl create secret tls corral-tls --cert tls.crt --key tls.key
apiVersion: apps/v1
kind: Deployment
metadata:
  name: corral
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  # Clients look the name up every 5 s, so they know a new pod before the next old one goes.
  minReadySeconds: 15
  selector:
    matchLabels: {app.kubernetes.io/name: corral}
  template:
    metadata:
      labels: {app.kubernetes.io/name: corral}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7421"
    spec:
      automountServiceAccountToken: false
      # A service's variables would start with CORRAL_ too.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: corral}
      containers:
        - name: corral
          image: corral:latest # Replace with your registry and version.
          env:
            - name: CORRAL_VALKEY
              valueFrom:
                secretKeyRef: {name: corral, key: valkey-url}
            - {name: CORRAL_TOKEN_FILE, value: /etc/corral/access/tokens}
            - {name: CORRAL_TLS_CERT, value: /etc/corral/tls/tls.crt}
            - {name: CORRAL_TLS_KEY, value: /etc/corral/tls/tls.key}
            - {name: CORRAL_LOG_FORMAT, value: json}
            - {name: GOMEMLIMIT, value: 1700MiB}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: admin, containerPort: 7421}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Not subPath mounts: those never see a rotated secret.
          volumeMounts:
            - {name: access, mountPath: /etc/corral/access, readOnly: true}
            - {name: tls, mountPath: /etc/corral/tls, readOnly: true}
      volumes:
        - name: access
          secret:
            secretName: corral
            items: [{key: tokens, path: tokens}]
        - name: tls
          secret: {secretName: corral-tls}
---
# Headless, so that the name resolves to every server: clients spread their calls,
# and corral top asks them all.
apiVersion: v1
kind: Service
metadata:
  name: corral
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: corral}
  ports:
    - {name: grpc, port: 7420}
    - {name: admin, port: 7421}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: corral
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: corral}
