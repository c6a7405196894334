"""The engines that run Tile, and the choice of a device."""
