"""The thresholds: one quantile for all classes, or one threshold for each class."""
