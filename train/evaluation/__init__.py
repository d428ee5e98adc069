"""Testing a model, and showing how it did."""
