"""From YAML files to cases."""
