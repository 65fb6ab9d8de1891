"""SIMD building blocks for compiled functions: the vector instructions that LLVM does not select itself."""
