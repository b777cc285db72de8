"""Settings, and where they come from: flags, `MESHPROOF_*` variables and a config file."""
