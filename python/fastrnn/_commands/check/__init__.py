"""The test of an installation: `python -m fastrnn check`."""
