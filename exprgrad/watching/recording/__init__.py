"""What runs inside the training loop: hooks laid in the forward pass, and gradients met in the backward pass."""
