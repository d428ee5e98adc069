"""What the commands share as jobs: hardware, weights, files, signals, progress and errors."""
