"""Settings: the schema, the presets, and reading them from files and overrides."""
