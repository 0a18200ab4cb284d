"""Environments that are stepped from Python: Gymnasium's, and the Atari emulator."""
