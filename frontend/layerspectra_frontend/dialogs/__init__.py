"""Dialogs that change, extend, import and export runs."""
