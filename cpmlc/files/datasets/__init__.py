"""Multi-label data sets in the formats of Mulan, MEKA, Clus and LIBSVM."""

from cpmlc.files.datasets.dataset import Dataset, open_dataset, read_dataset

__all__ = ["Dataset", "open_dataset", "read_dataset"]
