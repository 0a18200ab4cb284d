"""The built-in games: their rules in JAX, their artwork and their Gymnasium face."""
