# Needs KubeRay 1.6 or later. Replace each CHANGE-ME, and run: kubectl apply --filename clusters/rayjob.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: hiddenprobe
data:
  HIDDENPROBE_ROOT: /shared/runs
  MLFLOW_TRACKING_URI: http://CHANGE-ME:5000
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: hiddenprobe
spec:
  accessModes: [ReadWriteMany]
  storageClassName: CHANGE-ME
  resources:
    requests: {storage: 200Gi}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: hiddenprobe
spec:
  # No GPU node is up when the job starts, so the run cannot choose its workers' resources from one. Keep
  # these values within the limits of the worker group below, and memory_mb under half of its memory.
  entrypoint: >-
    python -m pipeline run cifar10-wp --set sweep.preset=paper
    --set resources.wait_for_autoscaling=true
    --set resources.train.gpus=1 --set resources.train.cpus=6 --set resources.train.memory_mb=12000
    --set resources.trace.gpus=1 --set resources.trace.cpus=6
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # a second try resumes from the shared root
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token  # the operator makes the token, and gives it to every container
    headGroupSpec:
      serviceType: ClusterIP  # the dashboard is reached only by port forwarding
      rayStartParams: {}
      template:
        spec:
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: hiddenprobe}
          containers:
            - name: head
              image: &image CHANGE-ME/hiddenprobe:latest
              envFrom: &settings
                - configMapRef: {name: hiddenprobe}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            volumes: *volumes
            containers:
              - name: worker
                image: *image
                envFrom: *settings
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
