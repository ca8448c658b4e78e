"""One chunked reader and writer for every table.

`formats.open_table` gives the cells of a file, `shapes.read_shape` reads them as rows by labels,
and `writing.write_table` puts cells back in any format.
"""
