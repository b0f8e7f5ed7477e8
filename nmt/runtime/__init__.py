"""The machine and the process: devices, distributed launches, random numbers, files and the terminal."""
