"""The rules for a GPU: `attention`, `place`, `threads`, and `products` with its `implicit_gemm`."""
