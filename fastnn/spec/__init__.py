"""What a network is: its layers, parameter tensors, activations and losses."""
