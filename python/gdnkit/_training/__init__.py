"""`Plan.run` with gradients: the library's recurrence, and around it PyTorch's operations."""
