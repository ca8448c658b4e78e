"""A module for each command. Its ``run`` takes the command's declaration and gives a `Report`."""
