"""ONNX and Keras models, followed operation by operation into a network of the mlp or the cnn family.

A model has one input and one output. Its outputs are kept, but its layers may change, and the user is told:
normalisations and arithmetic with constants are folded into the weights, channels move to the front, a
diagonal layer is added if the last is not linear, and of labels and scores the scores are taken. A dense
float64 model is refused if float32 changes its outputs by over 0.1%.

The families cannot express, and so this refuses: convolutions with groups, dilation, uneven padding or a
kernel that is not square; pooling between convolutions; several linear layers after the global average; a
shift just before a padded convolution, which would change the border; a softmax over another axis than the
classes'; and any branch but a residual.
"""
