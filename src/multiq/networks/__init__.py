"""Q-networks: an encoder, then a head."""
