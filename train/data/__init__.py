"""What a run learns from: classes, splits and batches."""
