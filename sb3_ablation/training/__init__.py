"""Running trials: one, or many on local processes or on Dask."""
