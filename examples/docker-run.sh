#!/usr/bin/env bash
# Extract and train in Docker, on every GPU of this machine.
#
#     docker build -t mintood .
#     examples/docker-run.sh CLIPS WORK [options of mintood-extract]
set -euo pipefail
mkdir -p "$2"
clips=$(realpath "$1")
work=$(realpath "$2")
shift 2

job() {
    docker run --rm --gpus all --user "$(id -u):$(id -g)" --stop-timeout 30 \
        --volume "$clips:/clips:ro" --volume "$work:/data" --volume mintood-models:/models \
        mintood "$@"
}

job mintood-extract /clips out.h5 "$@"
job mintood-train out.h5
