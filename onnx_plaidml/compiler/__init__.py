"""From Tile programs to kernels. This needs no device."""
