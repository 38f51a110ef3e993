"""A machine's GPUs, and readings of what is used. NVIDIA's are read through NVML."""
