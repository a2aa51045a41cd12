"""Tools for developing fastrnn. They are not installed with it."""
