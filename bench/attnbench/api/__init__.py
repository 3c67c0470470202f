"""The Python API. `attnbench` itself gives its public names."""
