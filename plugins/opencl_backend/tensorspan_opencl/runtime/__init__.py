"""All that talks to a driver. Importing any module here imports pyopencl."""

import os

# We need none of pyopencl's own caches, which fail when they are damaged or shared between many.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
