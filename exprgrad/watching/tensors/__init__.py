"""What is read off tensors: their norms and histograms, the containers they come in, and PyTorch's private names."""
