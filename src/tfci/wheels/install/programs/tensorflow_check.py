"""Checks that TensorFlow computes, and that it finds Keras."""

import importlib
import sys


def main() -> None:
    tf = importlib.import_module("tensorflow")
    total = tf.add(tf.constant([1, 2, 3, 4]), tf.constant([5, 6, 7, 8]))
    print("Added two tensors of shape", total.shape)
    if (values := total.numpy().tolist()) != [6, 8, 10, 12]:
        sys.exit(f"[1, 2, 3, 4] + [5, 6, 7, 8] gave {values}")
    if "keras" not in tf.keras.__name__:
        sys.exit(f"tf.keras is {tf.keras.__name__}, not Keras")


if __name__ == "__main__":
    main()
