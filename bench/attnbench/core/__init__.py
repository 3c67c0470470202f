"""What every operator and every job is built from."""
