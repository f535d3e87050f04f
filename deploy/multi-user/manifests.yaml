# Written by deploy/regenerate. Make your changes in kustomization.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kfp-load-multi-user
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: settings
  annotations:
    kfp-load/read-roles: default/kfp-load-multi-user-read-runs.default,kubeflow/kfp-load-multi-user-read-kfp.default,/kfp-load-multi-user-read-nodes.default,default/kfp-load-multi-user-read-events.default,/kfp-load-multi-user-read-webhooks.default,/kfp-load-multi-user-read-api.default
data:
  VERSION: "0.2.0"
  INSTANCE: multi-user
  TEST_ID: ""
  HOST: http://ml-pipeline.kubeflow:8888
  SCENARIO: smoke
  WORKERS: "2"
  START_TIMEOUT: "300"
  OPTIONS: "--namespace default"
  COMPONENT_NAMESPACES: kubeflow
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kfp-load-multi-user
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: access
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kfp-load-multi-user
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: access
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
- apiGroups:
  - pipelines.kubeflow.org
  resources:
  - pipelines
  verbs:
  - create
  - get
  - list
  - delete
- apiGroups:
  - pipelines.kubeflow.org
  resources:
  - experiments
  verbs:
  - create
  - get
  - list
  - delete
  - archive
- apiGroups:
  - pipelines.kubeflow.org
  resources:
  - runs
  verbs:
  - create
  - get
  - list
  - delete
  - archive
  - terminate
  - retry
  - reportMetrics
- apiGroups:
  - pipelines.kubeflow.org
  resources:
  - jobs
  verbs:
  - create
  - get
  - list
  - delete
  - disable
- apiGroups:
  - pipelines.kubeflow.org
  resources:
  - artifacts
  verbs:
  - get
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kfp-load-multi-user
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: access
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kfp-load-multi-user
subjects:
- kind: ServiceAccount
  name: kfp-load-multi-user
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kfp-load-multi-user-read-runs.default
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: observer
  annotations:
    kubernetes.io/description: Lets kfp-load read why runs fail or wait, and where their time goes
rules:
- apiGroups:
  - argoproj.io
  resources:
  - workflows
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - pods
  - events
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - resourcequotas
  verbs:
  - list
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kfp-load-multi-user-read-runs.default
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: observer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kfp-load-multi-user-read-runs.default
subjects:
- kind: ServiceAccount
  name: kfp-load-multi-user
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kfp-load-multi-user-read-kfp.default
  namespace: kubeflow
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: observer
  annotations:
    kubernetes.io/description: Lets kfp-load read the settings, health, logs, CPU and memory of KFP's components
rules:
- apiGroups:
  - apps
  resources:
  - deployments
  - replicasets
  verbs:
  - list
- apiGroups:
  - ""
  resources:
  - pods
  - events
  verbs:
  - list
- apiGroups:
  - ""
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - pods/proxy
  verbs:
  - get
- apiGroups:
  - metrics.k8s.io
  resources:
  - pods
  verbs:
  - list
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - get
- apiGroups:
  - apps
  resources:
  - statefulsets
  verbs:
  - list
- apiGroups:
  - ""
  resources:
  - services
  - resourcequotas
  verbs:
  - list
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kfp-load-multi-user-read-kfp.default
  namespace: kubeflow
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: observer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kfp-load-multi-user-read-kfp.default
subjects:
- kind: ServiceAccount
  name: kfp-load-multi-user
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kfp-load-multi-user-read-nodes.default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: observer
  annotations:
    kubernetes.io/description: Lets kfp-load read the health, CPU and memory of the nodes
rules:
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
- apiGroups:
  - metrics.k8s.io
  resources:
  - nodes
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kfp-load-multi-user-read-nodes.default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: observer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kfp-load-multi-user-read-nodes.default
subjects:
- kind: ServiceAccount
  name: kfp-load-multi-user
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kfp-load-multi-user-read-events.default
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: observer
  annotations:
    kubernetes.io/description: Lets kfp-load read the nodes' events
rules:
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kfp-load-multi-user-read-events.default
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: observer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kfp-load-multi-user-read-events.default
subjects:
- kind: ServiceAccount
  name: kfp-load-multi-user
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kfp-load-multi-user-read-webhooks.default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: observer
  annotations:
    kubernetes.io/description: Lets kfp-load read the admission webhooks that the runs' pods meet
rules:
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - list
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - get
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kfp-load-multi-user-read-webhooks.default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: observer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kfp-load-multi-user-read-webhooks.default
subjects:
- kind: ServiceAccount
  name: kfp-load-multi-user
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kfp-load-multi-user-read-api.default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: observer
  annotations:
    kubernetes.io/description: Lets kfp-load read the time that Kubernetes' writes and webhooks take
rules:
- nonResourceURLs:
  - /metrics
  resources: []
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kfp-load-multi-user-read-api.default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: observer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kfp-load-multi-user-read-api.default
subjects:
- kind: ServiceAccount
  name: kfp-load-multi-user
  namespace: default
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kfp-load-multi-user-files
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: files
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kfp-load-multi-user-master
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: master
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: kfp-load
      app.kubernetes.io/instance: multi-user
      app.kubernetes.io/component: master
  policyTypes:
  - Ingress
  ingress:
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: kfp-load
          app.kubernetes.io/instance: multi-user
          app.kubernetes.io/component: worker
    ports:
    - protocol: TCP
      port: 5557
---
apiVersion: v1
kind: Service
metadata:
  name: kfp-load-multi-user-master
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: master
spec:
  selector:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: master
  publishNotReadyAddresses: true
  ports:
  - name: tcp-locust
    appProtocol: tcp
    port: 5557
---
apiVersion: batch/v1
kind: Job
metadata:
  name: kfp-load-multi-user-master
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: master
spec:
  backoffLimit: 0
  podReplacementPolicy: Failed
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kfp-load
        app.kubernetes.io/instance: multi-user
        app.kubernetes.io/component: master
        sidecar.istio.io/inject: 'true'
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
        karpenter.sh/do-not-disrupt: 'true'
        proxy.istio.io/config: '{"holdApplicationUntilProxyStarts": true, "terminationDrainDuration": "1260s"}'
        traffic.sidecar.istio.io/excludeInboundPorts: "5557"
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1260
      serviceAccountName: kfp-load-multi-user
      automountServiceAccountToken: true
      enableServiceLinks: false
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: kfp-load
        image: kfp-load
        command:
        - python
        - "-m"
        - kfp_users.cluster.pod
        args:
        - master
        - "--istio"
        envFrom:
        - prefix: KFP_LOAD_POD_
          configMapRef:
            name: kfp-load-multi-user
        resources:
          requests:
            cpu: "500m"
            memory: "1Gi"
          limits:
            cpu: "500m"
            memory: "1Gi"
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: work
          mountPath: /work
        - name: tmp
          mountPath: /tmp
        - name: files
          mountPath: /etc/kfp-load/files
        - name: service-ca
          mountPath: /etc/kfp-load/service-ca
        - name: pod
          mountPath: /etc/kfp-load/pod
        - name: kfp-token
          mountPath: /var/run/secrets/kubeflow/pipelines
      volumes:
      - name: work
        emptyDir: {}
      - name: tmp
        emptyDir: {}
      - name: files
        projected:
          sources:
          - configMap:
              name: kfp-load-multi-user-files
      - name: service-ca
        configMap:
          name: openshift-service-ca.crt
          optional: true
      - name: pod
        downwardAPI:
          items:
          - path: namespace
            fieldRef:
              fieldPath: metadata.namespace
          - path: job
            fieldRef:
              fieldPath: metadata.labels['batch.kubernetes.io/job-name']
          - path: job-uid
            fieldRef:
              fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
          - path: stops
            fieldRef:
              fieldPath: metadata.annotations['kfp-load/stops']
      - name: kfp-token
        projected:
          sources:
          - serviceAccountToken:
              path: token
              audience: pipelines.kubeflow.org
              expirationSeconds: 7200
---
apiVersion: batch/v1
kind: Job
metadata:
  name: kfp-load-multi-user-worker
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: multi-user
    app.kubernetes.io/component: worker
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kfp-load
        app.kubernetes.io/instance: multi-user
        app.kubernetes.io/component: worker
        sidecar.istio.io/inject: 'true'
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
        karpenter.sh/do-not-disrupt: 'true'
        proxy.istio.io/config: '{"holdApplicationUntilProxyStarts": true, "terminationDrainDuration": "1260s"}'
        traffic.sidecar.istio.io/excludeOutboundPorts: "5557"
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1260
      serviceAccountName: kfp-load-multi-user
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: kfp-load
        image: kfp-load
        command:
        - python
        - "-m"
        - kfp_users.cluster.pod
        args:
        - worker
        - "--istio"
        envFrom:
        - prefix: KFP_LOAD_POD_
          configMapRef:
            name: kfp-load-multi-user
        resources:
          requests:
            cpu: "1"
            memory: "512Mi"
          limits:
            cpu: "1"
            memory: "512Mi"
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: work
          mountPath: /work
        - name: tmp
          mountPath: /tmp
        - name: files
          mountPath: /etc/kfp-load/files
        - name: service-ca
          mountPath: /etc/kfp-load/service-ca
        - name: kfp-token
          mountPath: /var/run/secrets/kubeflow/pipelines
      volumes:
      - name: work
        emptyDir: {}
      - name: tmp
        emptyDir: {}
      - name: files
        projected:
          sources:
          - configMap:
              name: kfp-load-multi-user-files
      - name: service-ca
        configMap:
          name: openshift-service-ca.crt
          optional: true
      - name: kfp-token
        projected:
          sources:
          - serviceAccountToken:
              path: token
              audience: pipelines.kubeflow.org
              expirationSeconds: 7200
