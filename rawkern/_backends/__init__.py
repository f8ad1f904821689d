"""A back end is only a compiler: a KernelSpec goes in, and a cubin or PTX comes out."""
