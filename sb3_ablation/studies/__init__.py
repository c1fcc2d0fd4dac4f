"""Published studies, a package each. It has its grids in `grids/`, and a `report` module for `report/studies.py`."""
