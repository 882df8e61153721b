"""Importers for the logs of delve and the configs of phd-lab, the tools of the saturation paper."""
