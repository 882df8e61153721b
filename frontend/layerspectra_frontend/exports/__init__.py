"""Export of a comparison as an HTML, CSV or JSON file."""
