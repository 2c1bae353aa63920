# A shop with again-proxy in front of it, as a native sidecar. It needs Kubernetes 1.30 or later.
# Put in your own images, and make the secret:
#   kubectl create secret generic shop-keys --from-literal=uri=postgresql://USER:PASSWORD@HOST/shop
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-proxy
data:
  proxy.yaml: |
    upstream: http://127.0.0.1:${SHOP_PORT}
    health-path: /hello
    timeout: 8s
    stall: 5m
    routes:
      - name: orders
        match: POST /orders
        require-key: true
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: again-proxy
          image: again-proxy:0.3
          restartPolicy: Always # this makes it a sidecar
          command: [again-proxy, --config, /etc/again-proxy/proxy.yaml]
          env:
            - {name: SHOP_PORT, value: "9000"}
            - {name: AGAIN_PROXY_LISTEN, value: "0.0.0.0:8080"}
            - {name: AGAIN_PROXY_ADMIN, value: "0.0.0.0:8081"}
            - {name: AGAIN_PROXY_SHUTDOWN_DELAY, value: 5s}
            - {name: AGAIN_PROXY_DRAIN_TIMEOUT, value: 10s}
            - name: AGAIN_PROXY_STORE
              valueFrom:
                secretKeyRef: {name: shop-keys, key: uri}
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 8081}
          # The shop starts only once this passes, so it cannot be /readyz, which waits for the shop.
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          # A sidecar gets SIGTERM only after the shop has ended, which is too late to drain.
          lifecycle:
            preStop:
              exec:
                command: [sh, -c, kill -TERM 1]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi} # well above max-memory
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/again-proxy, readOnly: true}
            - {name: spool, mountPath: /tmp}
      containers:
        - name: shop
          image: shop:1
          command: [python3, practice.py, "9000"]
          # It has to outlast the proxy's delay and drain.
          lifecycle:
            preStop:
              sleep: {seconds: 16}
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: settings
          configMap: {name: shop-proxy}
        - name: spool
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: {app: shop}
  ports:
    - {name: http, port: 80, targetPort: 8080}
