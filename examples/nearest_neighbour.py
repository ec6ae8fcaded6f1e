"""Read handwritten digits by finding the most similar known one. Nothing is trained.

Data: the optical digits of E. Alpaydin and C. Kaynak (1998, UCI, CC BY 4.0), from scikit-learn.
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tensorspan as ts

known_x, test_x, known_y, test_y = train_test_split(*load_digits(return_X_y=True), random_state=0)

known = ts.constant(known_x, ts.float32)  # A constant crosses to the device once.
queries = ts.placeholder(ts.float32, [None, 64])
# The squared distance, less the query's own squared length, which cannot change the winner.
distances = ts.reduce_sum(ts.square(known), 1) - 2 * ts.matmul(queries, known, transpose_b=True)
digits = ts.gather(known_y, ts.argmin(distances, 1))

with ts.Session() as sess:
    guesses = sess.run(digits, {queries: test_x})

print(f"test accuracy {(guesses == test_y).mean():.3f}")
