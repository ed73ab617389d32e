"""What `import exprgrad` offers. Only nodes, functions and tensors make it import torch."""
