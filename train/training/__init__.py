"""Running the networks: the training loop, inference, and calibration on their outputs."""
