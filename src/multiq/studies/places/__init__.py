"""Where a study's runs are trained."""
