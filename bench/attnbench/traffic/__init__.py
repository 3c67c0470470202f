"""The bytes that a case moves: modelled, and counted with Nsight Compute."""
