"""The families of class densities, each able to put its mass into cells."""
