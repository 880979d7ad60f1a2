"""gdnkit beside other implementations. Run it with `make bench`."""
