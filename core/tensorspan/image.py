"""Operations on images, as in `tf.image`, with OpenCV's `reduce` and Arm's `scale`."""

from tensorspan._engine.ops.image.codecs import *
from tensorspan._engine.ops.image.crop import *
from tensorspan._engine.ops.image.patches import *
from tensorspan._engine.ops.image.reduce_2d import *
from tensorspan._engine.ops.image.resize import *
from tensorspan._engine.ops.image.scale import *
from tensorspan._engine.ops.image.standardization import *
from tensorspan._engine.ops.image.suppression import *

resize = resize_images
