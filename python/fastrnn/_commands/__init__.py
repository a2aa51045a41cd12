"""The commands of `python -m fastrnn`, apart from `bench`, which is a package of its own."""
