"""What is computed: cases and their ids, features, inputs, the reference, FLOPs and bytes."""
