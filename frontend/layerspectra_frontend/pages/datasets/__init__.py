"""The dataset list, the dataset page and the upload form."""
