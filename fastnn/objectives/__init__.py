"""A network, data and a penalty as a function of the parameters, in memory or on Dask."""
