"""Fit a line by gradient descent, and compare it with the least-squares answer.

Data: the diabetes set of Efron, Hastie, Johnstone and Tibshirani (2004), from scikit-learn.
"""

import numpy as np
from sklearn.datasets import load_diabetes

import tensorspan as ts

diabetes = load_diabetes()
body_mass = diabetes.data[:, diabetes.feature_names.index("bmi")]
body_mass = body_mass / body_mass.std()

x = ts.placeholder(ts.float32, [None], name="body_mass")
y = ts.placeholder(ts.float32, [None], name="progression")
slope = ts.Variable(0.0, name="slope")
offset = ts.Variable(0.0, name="offset")
loss = ts.reduce_mean(ts.square(slope * x + offset - y))
step = ts.train.GradientDescentOptimizer(0.1).minimize(loss)

with ts.Session() as sess:
    sess.run(ts.global_variables_initializer())
    for _ in range(100):
        sess.run(step, {x: body_mass, y: diabetes.target})
    fitted = sess.run([slope, offset])

exact = np.polyfit(body_mass, diabetes.target, 1)
print("gradient descent: y = {:.2f} x + {:.2f}".format(*fitted))
print("least squares:    y = {:.2f} x + {:.2f}".format(*exact))
