"""What `accelerate` knows about the layers and caches of transformers."""
