"""Data, figures and tables of a comparison, shared by the compare page and its exports."""
