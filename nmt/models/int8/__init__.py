"""Inference in int8 on a CPU: NumPy arrays, and a few kernels that Numba compiles for the machine at hand.

torch's int8 matmul takes as long to call as a small model's whole layer takes to compute, and makes a new kernel for
each number of rows. Here a row's result never depends on the other rows, to the last bit.
"""
