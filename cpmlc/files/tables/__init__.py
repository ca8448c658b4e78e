"""One chunked reader and writer for every table.

`readers.open_table` gives the cells of a file as a `table.TableFile`. `inference` settles what its
columns mean, in a `schema.Schema`, by which a `labelled.LabelTable` reads it as rows by labels.
`joins` matches the rows of a second table, and `writers` puts cells back in any format.
"""
