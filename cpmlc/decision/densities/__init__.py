"""Class densities: their families, and their discretisation into cells."""
