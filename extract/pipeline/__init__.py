"""From rows to features: identify, decode, batch, encode and keep."""
