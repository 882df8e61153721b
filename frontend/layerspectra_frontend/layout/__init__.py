"""The shell around every page: the header and the error banners."""
