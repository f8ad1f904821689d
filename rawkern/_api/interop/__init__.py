"""Where arrays meet the host, other libraries and other GPUs."""
