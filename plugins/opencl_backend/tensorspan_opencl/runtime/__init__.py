"""All that talks to a driver. Importing any module here imports pyopencl."""
