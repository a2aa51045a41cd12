"""The benchmark: `python -m fastrnn bench`."""
