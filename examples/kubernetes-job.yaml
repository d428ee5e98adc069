# Extract in 8 parts, a GPU each. The last part to finish writes /data/out.h5.
# Name your image and your two claims; the second must be ReadWriteMany. Needs Kubernetes 1.29.
apiVersion: batch/v1
kind: Job
metadata:
  name: mintood-extract
spec:
  completionMode: Indexed
  completions: 8  # also in --part below
  parallelism: 8
  # A pod that starts again carries on where it stopped. Only true failures count, and by part.
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
      - action: Ignore  # preempted, evicted or drained
        onPodConditions: [{type: DisruptionTarget}]
      - action: Ignore  # a clean stop on SIGTERM
        onExitCodes: {containerName: extract, operator: In, values: [143]}
      - action: FailJob  # wrong usage, which no retry fixes
        onExitCodes: {containerName: extract, operator: In, values: [2]}
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: extract
          image: mintood
          command: [mintood-extract, /clips, /data/out.h5, --part, $(PART)/8]
          env:
            - name: PART
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            requests: {cpu: "16", memory: 16Gi}
            limits: {cpu: "16", memory: 16Gi, nvidia.com/gpu: "1"}
          volumeMounts:
            - {name: clips, mountPath: /clips, readOnly: true}
            - {name: work, mountPath: /data}
            - {name: work, mountPath: /models, subPath: models}  # omit if they are baked in
      volumes:
        - name: clips
          persistentVolumeClaim: {claimName: recordings, readOnly: true}
        - name: work
          persistentVolumeClaim: {claimName: mintood-work}
