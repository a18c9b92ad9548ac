"""The scenario schema, and the loading of scenarios from YAML files, Python mappings and overrides."""
