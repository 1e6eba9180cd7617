"""What a source says about its values: axes, coordinates, units and orientation."""
