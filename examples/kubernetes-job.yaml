# Extract in 8 parts, a GPU each. The last part to finish writes /data/out.h5.
# Name your image and your two claims; the second must be ReadWriteMany.
apiVersion: batch/v1
kind: Job
metadata:
  name: mintood-extract
spec:
  completionMode: Indexed
  completions: 8  # also in --part below
  parallelism: 8
  backoffLimit: 16  # a pod that starts again carries on where it stopped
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
