"""Settings. `answering.py` and `keys.py` declare them, and `loading.py` makes configs of them."""
