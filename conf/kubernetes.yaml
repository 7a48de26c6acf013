# Two agents that share their jobs, with the state in PostgreSQL. See docs/operations.md.
# Put your registry's name in both `image` lines, edit rowcall.toml, and then:
#
#   kubectl create secret generic rowcall --from-file=ops-db --from-file=shop-db
#   kubectl apply -f kubernetes.yaml

apiVersion: v1
kind: ConfigMap
metadata:
  name: rowcall
data:
  rowcall.toml: |
    [agent]
    state = { database = "ops" }
    require_state = true    # If the state is gone, the agents fail, and do not start anew at "now".
    reload = "on-change"    # An edit of this ConfigMap needs no restart.
    secrets = "/secrets"
    listen = ":9464"
    log_format = "json"

    [databases.ops]         # Its role owns the schema rowcall, or may create it.
    connection = { secret = "ops-db" }

    [databases.shop]        # Its role needs only SELECT.
    connection = { secret = "shop-db" }

    [jobs.new-orders]
    database = "shop"
    table = "orders"
    cursor = "id"
    interval = "1s"
    sinks = ["erp"]

    [sinks.erp]
    type = "http"
    url = "https://erp.example.com/orders"
---
# Only this Job may make the state. Kubernetes remembers that it has run, so applying this file again never
# replaces a state that was lost. Therefore keep the finished Job, and leave its image as it is at an upgrade.
apiVersion: batch/v1
kind: Job
metadata:
  name: rowcall-first-start
spec:
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: rowcall
          image: rowcall:0.2.0
          # The second command is for a state that exists already, as it does when this one is tried again.
          command: [sh, -c, "rowcall run --once --create-state || rowcall run --once"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/rowcall, readOnly: true }
            - { name: secrets, mountPath: /secrets, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: rowcall } }
        - { name: secrets, secret: { secretName: rowcall } }
        - { name: tmp, emptyDir: {} }
---
# Until the Job has made the state, these pods exit and are restarted.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rowcall
spec:
  replicas: 2
  selector:
    matchLabels: { app: rowcall }
  template:
    metadata:
      labels: { app: rowcall }
    spec:
      terminationGracePeriodSeconds: 90    # Longer than a sink's default time-out.
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: rowcall }
      containers:
        - name: rowcall
          image: rowcall:0.2.0
          ports:
            - { name: http, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /livez, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          lifecycle:
            preStop:    # Webhooks keep coming until the Service has dropped the pod.
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:    # With subPath, the files would never be updated.
            - { name: config, mountPath: /etc/rowcall, readOnly: true }
            - { name: secrets, mountPath: /secrets, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: rowcall } }
        - { name: secrets, secret: { secretName: rowcall } }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: rowcall
spec:
  selector: { app: rowcall }
  ports:
    - { name: http, port: 9464, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rowcall
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: rowcall }
