"""The compare page: its layout, controls and callbacks."""
