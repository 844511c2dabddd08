"""The only package that imports MPI: collectives, failure handling, the task pool and HDF5."""
