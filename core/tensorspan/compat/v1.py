"""Makes `import tensorspan.compat.v1` give the package itself."""

import sys

import tensorspan

sys.modules[__name__] = tensorspan
