"""Deciding on unknown, from arrays alone. Every score is higher for known intents."""
