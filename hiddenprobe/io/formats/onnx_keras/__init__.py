"""ONNX and Keras models, followed operation by operation into a network of the mlp or the cnn family."""
