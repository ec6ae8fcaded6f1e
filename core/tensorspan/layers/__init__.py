"""Layers, as in `tf.layers`: each is a class, and a function that makes and calls one."""

from tensorspan.layers.affine import Dense
from tensorspan.layers.base import Layer, as_function
from tensorspan.layers.convolutional import (
    Conv1D,
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
    SeparableConv1D,
    SeparableConv2D,
)
from tensorspan.layers.normalization import BatchNormalization
from tensorspan.layers.pooling import (
    AveragePooling1D,
    AveragePooling2D,
    AveragePooling3D,
    MaxPooling1D,
    MaxPooling2D,
    MaxPooling3D,
)
from tensorspan.layers.stateless import Dropout, Flatten, flatten

conv1d = as_function(Conv1D)
conv2d = as_function(Conv2D)
conv2d_transpose = as_function(Conv2DTranspose)
conv3d = as_function(Conv3D)
conv3d_transpose = as_function(Conv3DTranspose)
separable_conv1d = as_function(SeparableConv1D)
separable_conv2d = as_function(SeparableConv2D)
dense = as_function(Dense)
batch_normalization = as_function(BatchNormalization, training_before="trainable")
average_pooling1d = as_function(AveragePooling1D, shared=False)
average_pooling2d = as_function(AveragePooling2D, shared=False)
average_pooling3d = as_function(AveragePooling3D, shared=False)
max_pooling1d = as_function(MaxPooling1D, shared=False)
max_pooling2d = as_function(MaxPooling2D, shared=False)
max_pooling3d = as_function(MaxPooling3D, shared=False)
dropout = as_function(Dropout, shared=False, training_before="name")

__all__ = [
    "AveragePooling1D",
    "AveragePooling2D",
    "AveragePooling3D",
    "BatchNormalization",
    "Conv1D",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "Dense",
    "Dropout",
    "Flatten",
    "Layer",
    "MaxPooling1D",
    "MaxPooling2D",
    "MaxPooling3D",
    "SeparableConv1D",
    "SeparableConv2D",
    "average_pooling1d",
    "average_pooling2d",
    "average_pooling3d",
    "batch_normalization",
    "conv1d",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "dense",
    "dropout",
    "flatten",
    "max_pooling1d",
    "max_pooling2d",
    "max_pooling3d",
    "separable_conv1d",
    "separable_conv2d",
]
