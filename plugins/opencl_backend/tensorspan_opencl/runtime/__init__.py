"""The part of the backend that talks to drivers. Importing any module here imports pyopencl."""

import os

# We need none of pyopencl's own caches, and they fail when damaged or shared by many processes.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
