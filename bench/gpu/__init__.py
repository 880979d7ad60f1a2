"""gdnkit beside flash-linear-attention on a GPU, timed by graph replay."""
