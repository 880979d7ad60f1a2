"""The real vLLM engine on this machine's CPU, for `make bench-vllm` and `make test-vllm`."""
