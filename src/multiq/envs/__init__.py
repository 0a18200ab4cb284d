"""One interface over every kind of environment."""
