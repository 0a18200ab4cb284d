"""Replay storage and sampling. Imports nothing else of multiq."""
