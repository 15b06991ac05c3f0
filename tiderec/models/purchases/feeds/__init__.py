"""The shop's feeds that need no learning: each is one file here, and a row in `tiderec/schema/feeds.py`."""
