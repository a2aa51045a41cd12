"""Seeded bad arguments. `python -m fuzz GROUP [FIRST]`, in tests/, runs one group of them."""
