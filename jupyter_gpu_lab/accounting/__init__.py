"""Reports of usage, for `gpulab usage`, `gpulab course usage` and Lab's Usage tab."""
