"""`make gpu-check`. It needs only the standard library."""
