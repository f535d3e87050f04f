# Written by deploy/regenerate. Make your changes in kustomization.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kfp-load-nightly
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: nightly
    app.kubernetes.io/component: settings
data:
  VERSION: "0.1.0"
  INSTANCE: nightly
  TEST_ID: ""
  HOST: http://ml-pipeline.kubeflow:8888
  SCENARIO: smoke
  WORKERS: "2"
  START_TIMEOUT: "300"
  OPTIONS: ""
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kfp-load-nightly
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: nightly
    app.kubernetes.io/component: access
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kfp-load-nightly
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: nightly
    app.kubernetes.io/component: access
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kfp-load-nightly
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: nightly
    app.kubernetes.io/component: access
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kfp-load-nightly
subjects:
- kind: ServiceAccount
  name: kfp-load-nightly
  namespace: default
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kfp-load-nightly-files
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: nightly
    app.kubernetes.io/component: files
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kfp-load-nightly-master
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: nightly
    app.kubernetes.io/component: master
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: kfp-load
      app.kubernetes.io/instance: nightly
      app.kubernetes.io/component: master
  policyTypes:
  - Ingress
  ingress:
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: kfp-load
          app.kubernetes.io/instance: nightly
          app.kubernetes.io/component: worker
    ports:
    - protocol: TCP
      port: 5557
---
apiVersion: v1
kind: Service
metadata:
  name: kfp-load-nightly-master
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: nightly
    app.kubernetes.io/component: master
spec:
  selector:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: nightly
    app.kubernetes.io/component: master
  publishNotReadyAddresses: true
  ports:
  - name: tcp-locust
    appProtocol: tcp
    port: 5557
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: kfp-load-nightly-master
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: nightly
    app.kubernetes.io/component: master
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 300
  successfulJobsHistoryLimit: 7
  failedJobsHistoryLimit: 7
  jobTemplate:
    metadata:
      labels:
        app.kubernetes.io/name: kfp-load
        app.kubernetes.io/instance: nightly
        app.kubernetes.io/component: master
    spec:
      backoffLimit: 0
      podReplacementPolicy: Failed
      template:
        metadata:
          labels:
            app.kubernetes.io/name: kfp-load
            app.kubernetes.io/instance: nightly
            app.kubernetes.io/component: master
            sidecar.istio.io/inject: 'false'
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
            karpenter.sh/do-not-disrupt: 'true'
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 1260
          serviceAccountName: kfp-load-nightly
          automountServiceAccountToken: true
          enableServiceLinks: false
          shareProcessNamespace: true
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            fsGroup: 65532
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
            envFrom:
            - prefix: KFP_LOAD_POD_
              configMapRef:
                name: kfp-load-nightly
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
            - name: pod
              mountPath: /etc/kfp-load/pod
          volumes:
          - name: work
            emptyDir: {}
          - name: tmp
            emptyDir: {}
          - name: files
            projected:
              sources:
              - configMap:
                  name: kfp-load-nightly-files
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
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: kfp-load-nightly-worker
  namespace: default
  labels:
    app.kubernetes.io/name: kfp-load
    app.kubernetes.io/instance: nightly
    app.kubernetes.io/component: worker
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 300
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 1
  jobTemplate:
    metadata:
      labels:
        app.kubernetes.io/name: kfp-load
        app.kubernetes.io/instance: nightly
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
            app.kubernetes.io/instance: nightly
            app.kubernetes.io/component: worker
            sidecar.istio.io/inject: 'false'
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
            karpenter.sh/do-not-disrupt: 'true'
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 1260
          serviceAccountName: kfp-load-nightly
          automountServiceAccountToken: false
          enableServiceLinks: false
          shareProcessNamespace: true
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            fsGroup: 65532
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
            envFrom:
            - prefix: KFP_LOAD_POD_
              configMapRef:
                name: kfp-load-nightly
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
          volumes:
          - name: work
            emptyDir: {}
          - name: tmp
            emptyDir: {}
          - name: files
            projected:
              sources:
              - configMap:
                  name: kfp-load-nightly-files
